"""What a weights file says about itself. docs/weights.md describes each field."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, PositiveFloat, model_validator

from rsmap.core.choices import CELL, CHIP, MAX_CLASSES, Head, ModelName, SensorName
from rsmap.core.legend import LandClass
from rsmap.core.scaling import Scaling
from rsmap.core.strict import Strict
from rsmap.models.weights.backbones import Backbone

FORMAT_VERSION = 3


class Aliased(Strict):
    """A field's alias is its key in the file."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class Provenance(Aliased):
    data: str = ""
    terms: str = ""
    resolution: Annotated[PositiveFloat | None, Field(alias="ground_size")] = None
    """Metres in a pixel of the images, before any resizing."""
    split: dict[str, Any] = Field(default_factory=dict)
    recipes: tuple[dict[str, Any], ...] = ()
    """One for each run that led to these weights, the earliest first."""


class FromLabels(Strict):
    """Of weights that were fitted to the frozen encoder of others. They mix their bands into the
    colours that it knows. Those with a dense head also have one for each pixel's spectrum."""

    colours: Scaling
    start_outputs: int = Field(ge=2, le=MAX_CLASSES + 1)
    """Of the head that they replaced, which is kept if it finds cloud."""
    keeps_decoder: bool = False
    """That head is a pixel decoder on their own bands, and takes the place of the mix."""
    pixel_size: PositiveFloat
    """Metres in a pixel of the map that they were trained on."""
    temperature: PositiveFloat = 1.0
    given_bands: str | None = None
    """The `--bands` that they were trained with, if the scene itself named none."""


class Storage(Strict):
    """What a training file said about itself."""

    band_names: tuple[str, ...]
    dtype: str
    calibration: tuple[float, float] | None = None
    """Its own scale and offset."""
    nodata: str | None = None
    """As text, since it may be NaN."""
    sensor: str | None = None


class ReadWith(Strict):
    """The options that the training data was read with. They hold for files stored alike."""

    storage: Storage
    bands: str | dict[str, int | str] | None = None
    sensor: SensorName | None = None
    scale: PositiveFloat | None = None
    offset: float | None = None
    nodata: float | None = None


class WeightsInfo(Aliased):
    format_version: int = FORMAT_VERSION
    model: ModelName
    options: dict[str, Any] = Field(default_factory=dict)
    head: Head
    backbone: Annotated[Backbone | None, Field(alias="trunk")] = None
    classes: tuple[LandClass, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    cloud_output: bool = False
    """The network has one more output after the classes: cloud."""
    bands: tuple[str, ...] = Field(min_length=1)
    optional_bands: tuple[str, ...] = ()
    """A pixel head takes those that a scene has. With another head, near infrared gives NDWI."""
    chip: Literal[224, 448] = CHIP
    """Network pixels along the side of a chip."""
    scaling: Scaling
    resolution: Annotated[PositiveFloat, Field(alias="ground_size")]
    """Metres that one network pixel covers."""
    coarsest: PositiveFloat | None = None
    """If set, they take pixels up to this size, and enlarge none more than twofold: blur misleads
    them more than a smaller scale does."""
    min_area: float = Field(default=0.0, ge=0)
    """The default minimum mapping unit, in hectares."""
    temperature: PositiveFloat = 1.0
    from_labels: Annotated[FromLabels | None, Field(alias="taught")] = None
    read_with: ReadWith | None = None
    training: Provenance = Provenance()
    limits: tuple[str, ...] = ()
    """Where they are known to fail, as sentences for a map's report."""
    scores: dict[str, float] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        if not len(self.bands) == len(self.scaling.mean) == len(self.scaling.std):
            raise ValueError("scaling needs one mean and one std for each band")
        ranges = self.scaling.ranges
        if (ranges or self.scaling.raw) and sum(a < b for a, b in ranges) != len(self.bands):
            raise ValueError("scaling needs one rising range for each band")
        if len({land.name for land in self.classes}) < len(self.classes):
            raise ValueError("two classes have the same name")
        return self

    @model_validator(mode="after")
    def _check_pixel_head(self) -> Self:
        is_pixel = self.head == "pixel"
        if is_pixel != (self.scaling.bits == 16) or (self.chip != CHIP and not is_pixel):
            raise ValueError("a pixel head, and no other, takes 16-bit levels and larger chips")
        return self

    @property
    def legend(self) -> dict[int, LandClass]:
        return dict(enumerate(self.classes, 1))

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(land.name for land in self.classes)

    @property
    def outputs(self) -> int:
        return len(self.classes) + self.cloud_output

    def resolution_for(self, pixel_size: float) -> float:
        """Metres that one network pixel covers in a scene with pixels of this size."""
        return max(self.resolution, pixel_size / 2) if self.coarsest else self.resolution

    @property
    def inputs(self) -> tuple[str, ...]:
        """The bands of a chip."""
        return self.bands + self.optional_bands if self.head == "pixel" else self.bands

    def blank_chips(self, count: int) -> np.ndarray:
        """Of the shape and type that the network takes."""
        shape = count, len(self.inputs), self.chip, self.chip
        return np.zeros(shape, np.int16 if self.scaling.bits == 16 else np.uint8)

    @property
    def stride(self) -> int:
        """Network pixels along the side of what the head gives one class."""
        return {"chip": self.chip, "dense": CELL, "pixel": 1}[self.head]

    @property
    def cells(self) -> int:
        """Cells that the head scores along the side of a chip."""
        return self.chip // self.stride
