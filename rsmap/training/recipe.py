"""A recipe: a TOML file with everything that `rsmap train` needs besides the images."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from rsmap.core.choices import CHIP, DEFAULT_MODEL, MAX_CLASSES, Head, ModelName, SensorName
from rsmap.core.errors import TrainingError, first_problem
from rsmap.core.legend import LandClass, name_key
from rsmap.core.scaling import Scaling
from rsmap.core.strict import Strict
from rsmap.io.files import read_toml

Share = Annotated[float, Field(ge=0, le=1)]
DEFAULTS = Path(__file__).parent / "defaults"
NARROW_SHARE = 0.25
ENDLESS = 10**9
"""The steps of a run that the clock ends."""
LENGTHS = {"steps", "epochs", "minutes"}
FROM_SCRATCH = ("fs_lmffnet", "rmsenet")
BY_CLASS = (
    *(("mosaic", key) for key in ("roads", "plain", "large_classes")),
    *(("disturbance", key) for key in ("leafless", "gardens")),
)


class RecipeClass(LandClass):
    folders: tuple[str, ...] = ()
    narrow: bool = False
    """Its images only contain one, as those of a road or a river do."""
    partly: dict[str, Annotated[float, Field(ge=0.15, le=0.85)]] = Field(default_factory=dict)
    """Of its folders whose images hold other land too, the share that is this class."""

    def share_in(self, folder: str) -> float:
        stated = {name_key(name): share for name, share in self.partly.items()}
        return stated.get(name_key(folder), NARROW_SHARE if self.narrow else 1.0)

    @property
    def fills_an_image(self) -> bool:
        return any(self.share_in(folder) == 1 for folder in self.folders)

    @property
    def is_all_shore(self) -> bool:
        """Open water, of which the data has only the edges."""
        return self.water and not (self.narrow or self.fills_an_image)


class Reading(Strict):
    """What some images hold, and their masks."""

    ground_size: PositiveFloat | None = None
    bands: str | None = None
    sensor: SensorName | None = None
    scale: PositiveFloat | None = None
    offset: float | None = None
    legend: str | dict[str, str] | None = None
    """A table's path; or the class of each code or colour."""
    ignore: str | None = None
    """Codes or colours that are no class, with commas between."""


class DataSet(Reading):
    """One of several sets of images and masks. What it leaves out is as in `[data]`."""

    folder: str
    weight: PositiveFloat = 1.0
    """How often its pixels are drawn, beside those of other sets."""


class Data(Reading):
    name: str = ""
    terms: str = ""
    train_share: float = Field(default=1.0, gt=0, le=1)
    """The rest is the test split."""
    validation_share: float = Field(default=0.05, gt=0, lt=1)
    """Taken out of the training share."""


class Masks(Strict):
    """How a pixel head learns from masks, or from labels on a scene."""

    frozen: bool = False
    """Train the decoder alone, on features that the encoder gives once."""
    crop: int = Field(default=128, ge=16, le=CHIP, multiple_of=8)
    """The side of what it then trains on. Otherwise that is a whole chip."""
    resolution: PositiveFloat | None = None
    """Metres in a pixel of the network, where that is not the images' own size."""
    optional_bands: tuple[str, ...] = ()
    """Beside those that only some sets have."""
    drop_bands: Share = 0.3
    """The share of chips that lose their optional bands."""
    balance: Share = 0.5
    """At 0 chips are cut where labels are, and at 1 at each class equally often."""
    class_weights: Share = 0.0
    """At 0 each pixel weighs the same in the loss, and at 1 each class."""
    iou_loss: NonNegativeFloat = 0.0
    light: NonNegativeFloat = 0.03
    """The spread of a chip's gain. Each band's own is a third of it."""
    zoom: float = Field(default=1.0, ge=1, le=4)
    """The most that a chip is enlarged or shrunk, if the encoder is not frozen."""
    drop_features: Share = 0.0
    """The share of crops that lose the encoder's features."""
    pasted: Share = 0.0
    """The share of chips that get ribbons and plots of other labelled ground."""


class Augment(Strict):
    """Random changes to the whole images that a chip head trains on."""

    flip: Literal["none", "horizontal", "both"] = "none"
    quarter_turns: bool = False
    rotate: float = Field(default=0.0, ge=0, le=180)
    random_operations: int = Field(default=0, ge=0, le=4)
    erase: Share = 0.0
    test_size: int = Field(default=CHIP, ge=CHIP, le=2 * CHIP)
    """Outside training, images are resized to this and their middle is cut out."""


class ChipAugmentation(Strict):
    """The share of training chips that get each of the things that real scenes have."""

    light: Share = 0.0
    clear_air: Share = 0.0
    true_colour: Share = 0.0
    rough_water: Share = 0.0
    shallows: Share = 0.0
    peat: Share = 0.0
    season: Share = 0.0
    leafless: dict[str, Share] = Field(default_factory=dict)
    """For each class that is named."""
    gardens: tuple[str, ...] = ()
    """Classes whose trees are leafless whenever a wood is."""
    shadow: Share = 0.0
    cloud: Share = 0.0
    stretch: Share = 0.0
    deep_blacks: Share = 0.0
    coarse: Share = 0.0
    focus: Share = 0.0
    noise: Share = 0.0
    jpeg: Share = 0.0


class Layout(Strict):
    """How patches are put together into a cut-and-paste chip."""

    ground_size: PositiveFloat | None = None
    """Metres in a pixel of the network, where that is not the images' own size."""
    zoom: float = Field(default=1.0, ge=1, le=2)
    """The most that a piece is enlarged or shrunk."""
    channels: NonNegativeInt = 0
    """The most ribbons of water that are laid over a chip."""
    roads: dict[str, PositiveInt] = Field(default_factory=dict)
    """The same for ribbons in the colour of these classes, so that a ribbon need not be water."""
    plain: dict[str, Share] = Field(default_factory=dict)
    """The share of these classes' pieces that lose most of their texture, so that what is smooth
    need not be water."""
    whole: Share = 0.0
    """The share of chips that are all one class, and most of them water. Without those, a chip
    with no edge in it looks overcast."""
    soft_edges: Share = 0.0
    """The share of chips whose cuts are blurred, as a sensor blurs real edges."""
    large_classes: dict[str, PositiveFloat] = Field(default_factory=dict)
    """Each class's odds of filling a large piece, where they are not 1."""
    small_pieces: NonNegativeInt = 0
    """The most plots and strips, down to a cell in width, that are laid over the large pieces."""
    small_classes: dict[str, PositiveFloat] = Field(default_factory=dict)
    """How often each class is one of them."""


class Pasting(Strict):
    """How a pixel head's chips are cut and pasted. The rest have a few large pieces."""

    whole: Share = 0.3
    """The share of chips that are cut from one image."""
    patchwork: Share = 0.35
    """The share with many pieces, which the smallest images can fill too."""
    balance: Share = 0.5
    """At 0 classes are drawn as often as they occur, and at 1 all equally often."""
    pasted: Share = 0.75
    """The share of chips that get plots and ribbons."""
    plots: int = Field(default=30, ge=0, le=35)
    ribbons: int = Field(default=4, ge=0, le=8)
    """The most of each on 224 x 224 pixels."""
    plot_classes: dict[str, PositiveFloat] = Field(default_factory=dict)
    ribbon_classes: dict[str, PositiveFloat] = Field(default_factory=dict)
    """How often each class is one of them."""
    soft_edges: Share = 0.7

    @model_validator(mode="after")
    def _check_shares(self) -> Self:
        if self.whole + self.patchwork > 1:
            raise ValueError("whole and patchwork add up to more than 1")
        return self


class Sensing(Strict):
    """The share of a pixel head's chips that get each augmentation."""

    season: Share = 0.22
    terrain: Share = 0.25
    rough_water: Share = 0.6
    cloud: Share = 0.16
    corrected: Share = 0.5
    """Level-2A."""
    rgb: Share = 0.22
    four_bands: Share = 0.18
    six_bands: Share = 0.22
    any_bands: Share = 0.05
    """The rest have all nine."""
    landsat: Share = 0.8
    """Of those with six bands, the share that are coarse."""
    coarse: Share = 0.15
    """Twice as many of those with red, green and blue alone."""
    blocky: Share = 0.25
    """Their 20 m bands were enlarged by nearest neighbour."""
    picture: Share = 0.3


class Schedule(Strict):
    steps: PositiveInt | None = None
    epochs: PositiveFloat | None = None
    minutes: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    batch_size: PositiveInt = 8
    optimiser: Literal["adamw", "adam", "muon"] = "adamw"
    learning_rate: PositiveFloat = 1e-3
    rates: dict[str, PositiveFloat] = Field(default_factory=dict)
    """Other learning rates, for the parameters whose names start with each key."""
    shape: Literal["one_cycle", "cosine"] = "one_cycle"
    warmup: float = Field(default=0.08, ge=0, lt=1)
    final_rate: Share = 0.0
    """Where a cosine ends, as a share of the learning rate. At 1 the rate is constant."""
    weight_decay: NonNegativeFloat = 0.01
    label_smoothing: Share = 0.0
    spline_l1: NonNegativeFloat = 0.0
    low_rank: NonNegativeInt = 16
    """Rank of the updates to the backbone's matrices; 0 trains the matrices themselves."""
    fit_head_first: bool = False
    validation_chips: PositiveInt = 128
    validations: PositiveInt = 5
    """How often a run on cut-and-paste chips, which has no epochs, is validated."""
    compile: bool = False

    @property
    def most_steps(self) -> int | None:
        return ENDLESS if self.minutes else self.steps


class Published(Strict):
    """An accuracy that the paper reports, in per cent."""

    data: str
    train_share: Share
    accuracy: float


class Recipe(Strict):
    model: ModelName = DEFAULT_MODEL
    head: Head = "dense"
    options: dict[str, Any] = Field(default_factory=dict)
    chip: Literal[224, 448] | None = None
    pretrained: bool = True
    seed: NonNegativeInt = 0
    repeats: PositiveInt = 1
    min_area: NonNegativeFloat = 0.0
    store_int8: bool = False
    int8_error: float = Field(default=0.04, ge=0)
    coarsest: PositiveFloat | None = None
    limits: tuple[str, ...] = ()
    data: Data = Data()
    scaling: Scaling | None = None
    classes: tuple[RecipeClass, ...] = Field(default=(), max_length=MAX_CLASSES)
    augment: Augment = Augment()
    mosaic: Layout = Layout()
    disturbance: ChipAugmentation = ChipAugmentation()
    pasting: Pasting = Pasting()
    sensing: Sensing = Sensing()
    masks: Masks | None = None
    sets: tuple[DataSet, ...] = ()
    schedule: Schedule
    published: tuple[Published, ...] = ()

    @model_validator(mode="after")
    def _check_head(self) -> Self:
        schedule = self.schedule
        if sum(getattr(schedule, unit) is not None for unit in LENGTHS) != 1:
            raise ValueError("schedule: give either steps or epochs, or minutes")
        if self.masks and self.head != "pixel":
            raise ValueError('head: images and masks need "pixel"')
        if not self.masks and (self.sets or self.data.legend or self.data.ignore):
            raise ValueError("legend, ignore and [[sets]]: they are for images and masks")
        for_chips = schedule.fit_head_first or self.augment != Augment()
        if self.head != "chip" and (for_chips or (schedule.epochs and not self.masks)):
            raise ValueError('epochs, fit_head_first and [augment]: they need head = "chip"')
        is_disturbed = self.disturbance != ChipAugmentation() and not self.masks
        if self.head != "dense" and (self.mosaic != Layout() or is_disturbed):
            raise ValueError('[mosaic] and [disturbance]: they need head = "dense"')
        for_imagery = (self.pasting, self.sensing) != (Pasting(), Sensing())
        if self.head != "pixel" and (for_imagery or self.chip not in (None, CHIP)):
            raise ValueError('chip, [pasting] and [sensing]: they need head = "pixel"')
        if self.masks and for_imagery:
            raise ValueError("[pasting] and [sensing]: they are not for images and masks")
        return self

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        wide = {land.name for land in self.classes if not land.narrow}
        folders = [name_key(name) for land in self.classes for name in land.folders]
        if len(self.classes) == 1:
            raise ValueError("classes: give two or more")
        if len({land.name for land in self.classes}) < len(self.classes):
            raise ValueError("classes: two have the same name")
        if self.masks:
            return self
        if self.head == "pixel":
            if not {*self.pasting.plot_classes, *self.pasting.ribbon_classes} <= wide or not wide:
                raise ValueError("classes: give them all, and name no others in [pasting]")
            return self
        if not all(land.folders for land in self.classes):
            raise ValueError("classes: give each its folders")
        if len(set(folders)) < len(folders):
            raise ValueError("classes: two have the same folder")
        if self.classes and all(land.narrow or land.water for land in self.classes):
            raise ValueError("classes: at least one must be neither narrow nor water")
        if self.mosaic.small_pieces and not set() < set(self.mosaic.small_classes) <= wide:
            raise ValueError(f"mosaic.small_classes: name some of {', '.join(sorted(wide))}")
        for table, key in BY_CLASS:
            if not set(getattr(getattr(self, table), key)) <= wide:
                raise ValueError(f"{table}.{key}: name some of {', '.join(sorted(wide))}")
        for land in self.classes:
            if not set(map(name_key, land.partly)) <= set(map(name_key, land.folders)):
                raise ValueError(f"classes: {land.name} has a folder in partly and not in folders")
            if not (land.fills_an_image or land.narrow or land.water):
                raise ValueError(f"classes: {land.name} needs narrow, or a folder not in partly")
        if self.mosaic.channels and not any(c.water and not c.narrow for c in self.classes):
            raise ValueError("mosaic.channels: they need a water class that is not narrow")
        return self

    def beside(self, code: int) -> list[int]:
        """The classes that the rest of an image may be, where it only contains this one."""
        land = [other for other, c in enumerate(self.classes) if not (c.narrow or c.water)]
        return [other for other in land if other != code] or land


def read_recipe(path: Path | None, changes: dict[str, Any] | None = None) -> Recipe:
    """A recipe file, or the default for a network and head, with some of its keys changed."""
    changes = changes or {}
    if path is None:
        kind = "from_scratch" if changes.get("model") in FROM_SCRATCH else "fine_tune"
        kind = "dense" if changes.get("head") == "dense" else kind
        path = DEFAULTS / f"{'masks' if 'masks' in changes else kind}.toml"
    try:
        return Recipe.model_validate(_merged(_read_extended(path), changes))
    except ValidationError as error:
        what = "The options are" if path.parent == DEFAULTS else f"The recipe {path} is"
        raise TrainingError(f"{what} invalid at {first_problem(error)}.") from error


def _read_extended(path: Path, seen: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A recipe may change some keys of another, which it names in `extends`."""
    if path.resolve() in seen:
        raise TrainingError(f"The recipe {path} extends itself.")
    fields = read_toml(path, "recipe", TrainingError)
    if base := fields.pop("extends", None):
        return _merged(_read_extended(path.parent / str(base), (*seen, path.resolve())), fields)
    return fields


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = base | changes
    for key, table in changes.items():
        if isinstance(table, dict) and isinstance(base.get(key), dict):
            # A new length, in any unit, replaces the old.
            stale = LENGTHS if table.keys() & LENGTHS else set()
            merged[key] = {k: v for k, v in base[key].items() if k not in stale} | table
    return merged
