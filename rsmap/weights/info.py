"""What a weights file says about itself. docs/weights.md describes each field."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from rsmap.choices import CELLS, MAX_CLASSES, Head, ModelName
from rsmap.weights.trunks import Trunk

FORMAT_VERSION = 2

Colour = Annotated[str, Field(pattern=r"^#[0-9a-fA-F]{6}$")]
Units = Literal["picture", "reflectance", "numbers"]


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class LandClass(Strict):
    """One entry of a legend. Its code on the map is its place in the legend, from 1."""

    name: str = Field(min_length=1)
    colour: Colour
    water: bool = False

    @property
    def rgb(self) -> tuple[int, ...]:
        return tuple(bytes.fromhex(self.colour[1:]))


class Scaling(Strict):
    """How a scene's values become 8-bit grey levels, and those the network's input."""

    white: PositiveFloat | None = None
    """The reflectance of grey level 255; none for weights that take 8-bit pictures as they are."""
    mean: tuple[float, ...]
    std: tuple[PositiveFloat, ...]
    smooth_chroma: bool = False
    any_stretch: bool = False
    """Trained to take both pictures and reflectance, whichever the images were."""
    ranges: tuple[tuple[float, float], ...] = ()
    """In place of `white`: the values of grey levels 0 and 255 in each band."""
    raw: bool = False
    """The ranges are of the numbers as a file stores them, whose meaning is not known."""

    @property
    def units(self) -> Units:
        if self.raw:
            return "numbers"
        return "reflectance" if self.white or self.ranges else "picture"

    def span(self, band: int) -> tuple[float, float]:
        """The values of grey levels 0 and 255. A picture's run from 0 to 1."""
        return self.ranges[band] if self.ranges else (0.0, self.white or 1.0)


class Provenance(Strict):
    data: str = ""
    terms: str = ""
    ground_size: PositiveFloat | None = None
    """Metres in a pixel of the images, before any resizing."""
    split: dict[str, Any] = {}
    recipes: tuple[dict[str, Any], ...] = ()
    """One for each run that led to these weights, the earliest first."""


class Taught(Strict):
    """Of weights that were taught from labels. They mix their bands into another network's colours,
    and have a head for each pixel's spectrum."""

    colours: Scaling
    start_outputs: int = Field(ge=2, le=MAX_CLASSES + 1)
    """Of the head that they replaced, which is kept if it finds cloud."""
    pixel_size: PositiveFloat
    """Metres in a pixel of the map that they were taught on."""
    temperature: PositiveFloat = 1.0
    given_bands: str | None = None
    """The `--bands` that they were taught with, if the scene itself named none."""


class WeightsInfo(Strict):
    format_version: int = FORMAT_VERSION
    model: ModelName
    options: dict[str, Any] = {}
    head: Head
    trunk: Trunk | None = None
    classes: tuple[LandClass, ...] = Field(min_length=2, max_length=MAX_CLASSES)
    cloud_output: bool = False
    """The network has one more output after the classes: cloud."""
    bands: tuple[str, ...] = Field(min_length=1)
    optional_bands: tuple[str, ...] = ()
    scaling: Scaling
    ground_size: PositiveFloat
    """Metres that one network pixel covers."""
    coarsest: PositiveFloat | None = None
    """If set, they take pixels up to this size, and enlarge none more than twofold: blur misleads
    them more than a smaller scale does."""
    min_area: float = Field(default=0.0, ge=0)
    """The default minimum mapping unit, in hectares."""
    temperature: PositiveFloat = 1.0
    taught: Taught | None = None
    training: Provenance = Provenance()
    limits: tuple[str, ...] = ()
    """Where they are known to fail, as sentences for a map's report."""
    scores: dict[str, float] = {}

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

    @property
    def legend(self) -> dict[int, LandClass]:
        return dict(enumerate(self.classes, 1))

    @property
    def class_names(self) -> tuple[str, ...]:
        return tuple(land.name for land in self.classes)

    @property
    def outputs(self) -> int:
        return len(self.classes) + self.cloud_output

    def ground_size_for(self, pixel_size: float) -> float:
        """Metres that one network pixel covers in a scene with pixels of this size."""
        return max(self.ground_size, pixel_size / 2) if self.coarsest else self.ground_size

    @property
    def cells(self) -> int:
        """Cells that the head scores along the side of a chip."""
        return CELLS if self.head == "dense" else 1
