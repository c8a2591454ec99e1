"""A recipe: a TOML file with everything that `rsmap train` needs besides the images."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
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
    disturbance: Disturbance = Disturbance()
    schedule: Schedule


def read_recipe(path: Path) -> Recipe:
    try:
        return Recipe.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise TrainingError(f"Cannot read the recipe {path}: {error.strerror}.") from error
    except ValidationError as error:
        raise TrainingError(f"The recipe {path} is faulty at {first_problem(error)}.") from error
    except ValueError as error:
        raise TrainingError(f"The recipe {path} is not TOML in UTF-8: {error}.") from error
