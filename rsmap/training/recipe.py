"""A recipe: a TOML file with everything that `rsmap train` needs besides the images."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from rsmap.choices import DEFAULT_MODEL, MAX_CLASSES, ModelName
from rsmap.errors import TrainingError, first_problem
from rsmap.weights.info import LandClass, Record, Scaling

Share = Annotated[float, Field(ge=0, le=1)]


class RecipeClass(LandClass):
    folders: tuple[str, ...] = Field(min_length=1)
    narrow: bool = False
    """Its images only contain one, as those of a road or a river do."""


class Data(Record):
    name: str = ""
    terms: str = ""
    ground_size: PositiveFloat
    validation_share: float = Field(default=0.05, gt=0, lt=1)


class Disturbance(Record):
    """The share of training chips that get each of the things that real scenes have."""

    light: Share = 0.0
    clear_air: Share = 0.0
    rough_water: Share = 0.0
    cloud: Share = 0.0
    coarse: Share = 0.0
    focus: Share = 0.0
    noise: Share = 0.0
    jpeg: Share = 0.0


class Layout(Record):
    """How patches are put together into a mosaic."""

    soft_edges: Share = 0.0
    """The share of mosaics whose cuts are blurred, as a sensor blurs real edges."""
    small_pieces: NonNegativeInt = 0
    """The most plots and strips, down to a cell in width, that are laid over the large pieces."""
    small_classes: dict[str, PositiveFloat] = Field(default_factory=dict)
    """How often each class is one of them."""


class Schedule(Record):
    steps: PositiveInt
    batch_size: PositiveInt = 8
    learning_rate: PositiveFloat = 1e-3
    weight_decay: NonNegativeFloat = 0.01
    spline_l1: NonNegativeFloat = 0.0
    low_rank: NonNegativeInt = 16
    """Rank of the updates to the trunk's matrices; 0 trains the matrices themselves."""
    validation_chips: PositiveInt = 128
    compile: bool = False


class Recipe(Record):
    model: ModelName = DEFAULT_MODEL
    options: dict[str, Any] = Field(default_factory=dict)
    pretrained: bool = True
    seed: NonNegativeInt = 0
    min_area: NonNegativeFloat = 0.0
    store_int8: bool = False
    data: Data
    scaling: Scaling
    classes: tuple[RecipeClass, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    mosaic: Layout = Layout()
    disturbance: Disturbance = Disturbance()
    schedule: Schedule

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        wide = {land.name for land in self.classes if not land.narrow}
        if len({land.name for land in self.classes}) < len(self.classes):
            raise ValueError("classes: two have the same name")
        if not any(not (land.narrow or land.water) for land in self.classes):
            raise ValueError("classes: at least one must be neither narrow nor water")
        if self.mosaic.small_pieces and not set() < set(self.mosaic.small_classes) <= wide:
            raise ValueError(f"mosaic.small_classes: name some of {', '.join(sorted(wide))}")
        if not len(self.scaling.mean) == len(self.scaling.std) == 3:
            raise ValueError("scaling: give a mean and a std for red, green and blue")
        return self


def read_recipe(path: Path) -> Recipe:
    """A recipe may change some keys of another, which it names in `extends`."""
    fields = _read_toml(path)
    if base := fields.pop("extends", None):
        for key, inherited in _read_toml(path.parent / str(base)).items():
            own = fields.setdefault(key, inherited)
            if isinstance(own, dict) and isinstance(inherited, dict):
                fields[key] = inherited | own
    try:
        return Recipe.model_validate(fields)
    except ValidationError as error:
        raise TrainingError(f"The recipe {path} is faulty at {first_problem(error)}.") from error


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise TrainingError(f"Cannot read the recipe {path}: {error.strerror}.") from error
    except ValueError as error:
        raise TrainingError(f"The recipe {path} is not TOML in UTF-8: {error}.") from error
