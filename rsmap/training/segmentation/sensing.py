"""Augmentation: a batch of Level-1C ground as other skies, sensors and products would show it.

It runs on the training device, since a GPU would wait for chips this large from a CPU.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, max_pool2d

from rsmap.core.scaling import STEPS_16_BIT, ZERO_16_BIT
from rsmap.training.recipe import Sensing
from rsmap.training.segmentation.imagery import BANDS, GAIN, HAZE

RGB, FOUR, SIX = 3, 4, 6
"""How many of the bands an 8-bit RGB image, a four-band sensor and Landsat have."""
COARSE_BANDS = [band.startswith(("swir", "rededge")) for band in BANDS]
"""Sentinel-2 has these at 20 m."""
BLUENESS = (HAZE / HAZE.max()).tolist()
WATER_CLOUD = 0.98, 0.96, 1.0, 1.06, 0.85, 0.68, 1.0, 1.06, 1.09
ICE_CLOUD = 0.97, 0.96, 1.0, 1.02, 0.38, 0.36, 0.99, 1.04, 1.06
AUTUMN_LEAVES = 2.6, 1.12, 1.15, 0.7, 1.25, 1.55, 1.45, 0.68, 0.64
DRY_HERBS = 2.4, 1.15, 1.7, 0.62, 1.4, 1.9, 1.15, 0.58, 0.56
"""What each band of green ground is multiplied by as it turns brown."""
HAZE_ONLY, CLOUD = 0.03, 0.075
"""The reflectance that a veil adds. Between the two it has no label."""
FAINT_SHADOW, SHADOW = 0.15, 0.45


class Dice:
    """Random numbers for each chip of a batch, shaped to broadcast over it."""

    def __init__(self, seed: int, batch: Tensor) -> None:
        self.rng = np.random.default_rng(seed)
        self.generator = torch.Generator(batch.device).manual_seed(seed)
        self.count, self.side, self.device = len(batch), batch.shape[-1], batch.device

    def normal(self, *shape: int) -> Tensor:
        shape = (self.count, *shape, 1, 1, 1)[:4]
        return torch.randn(shape, generator=self.generator, device=self.device)

    def uniform(self, low: float = 0, high: float = 1, power: float = 1) -> Tensor:
        shares = torch.rand(self.count, 1, 1, 1, generator=self.generator, device=self.device)
        return low + (high - low) * shares**power

    def chance(self, share: float) -> Tensor:
        return self.uniform() < share

    def field(self, size: float) -> Tensor:
        """Smooth noise of about unit spread, with blobs of about `size` pixels."""
        cells = int(self.side / size) + 2
        return interpolate(self.normal(1, cells, cells), self.side, mode="bicubic")

    def by_band(self, values: object) -> Tensor:
        return torch.from_numpy(np.array(values, np.float32)[:, None, None]).to(self.device)


def blurred(image: Tensor) -> Tensor:
    """By [1, 2, 1] / 4 along both axes."""
    padded = torch.nn.functional.pad(image, (1, 1, 1, 1), "replicate")
    return avg_pool2d(avg_pool2d(padded, 2, 1), 2, 1)


def soften_cuts(dice: Dice, image: Tensor, pieces: Tensor, share: float) -> Tensor:
    """Real edges have mixed pixels, and more of them in the 20 m bands."""
    numbers = pieces[:, None].float()
    cuts = (max_pool2d(numbers, 3, 1, 1) != -max_pool2d(-numbers, 3, 1, 1)).float()
    amount = dice.chance(share) * dice.uniform(0.4, 1)
    image = image.lerp(blurred(image), cuts * amount)
    wider = max_pool2d(cuts, 3, 1, 1) * amount * dice.by_band(COARSE_BANDS)
    return image.lerp(blurred(image), wider)


def vary_ground(dice: Dice, image: Tensor, water: Tensor, shares: Sensing) -> Tensor:
    """Slopes in sun and shade on land; sediment, glint and waves on water."""
    haze = dice.by_band(HAZE)
    slopes = (dice.field(45) + 0.4 * dice.field(14)) * dice.uniform(0, 0.28)
    light = (slopes * dice.chance(shares.terrain) * (1 - water)).clamp(max=0.2).exp()
    image = image + (image - haze).clamp(min=0) * (light - 1)

    green = dice.by_band([0.5, 1.0, 0.6, 0.08, 0, 0, 0.35, 0.1, 0.1])
    brown = dice.by_band([1.1, 0.9, 0.5, 0.45, 0.02, 0.01, 1.05, 0.55, 0.55])
    plume = (1 + 0.3 * dice.field(70)).clamp(min=0) * dice.uniform(0, 0.09, 2.5)
    sediment = plume * green.lerp(brown, dice.uniform())
    waves = dice.field(2) + dice.uniform(0, 1) * dice.field(7) + dice.uniform(0, 5)
    glint = waves * dice.uniform(0, 0.006, 2)
    return image + (sediment + glint) * water * dice.chance(shares.rough_water)


def wither(dice: Dice, image: Tensor, trees: Tensor, share: float) -> Tensor:
    """Autumn or the dry season, of which there is little imagery. Conifers, being dark, stay."""
    haze = dice.by_band(HAZE)
    ground = (image - haze).clamp(min=0)
    red, nir = (ground[:, BANDS.index(band), None] for band in ("red", "nir"))
    greenness = (((nir - red) / (nir + red + 0.01) - 0.45) / 0.3).clamp(0, 1)
    is_deciduous = ((avg_pool2d(nir, 5, 1, 2) - 0.13) / 0.07).clamp(0, 1)
    patches = 0.25 * dice.field(40) + 0.12 * dice.field(4) * trees
    amount = (dice.uniform(0.3, 1.15) + patches).clamp(0, 1.35) * dice.chance(share)
    factors = dice.by_band(DRY_HERBS).lerp(dice.by_band(AUTUMN_LEAVES), trees).log()
    factors = factors + 0.05 * dice.normal(len(BANDS))
    return image + ground * (factors * (amount * greenness * is_deciduous)).expm1()


def add_cloud(
    dice: Dice, image: Tensor, labels: Tensor, water: Tensor, share: float
) -> tuple[Tensor, Tensor]:
    """Cloud of any thickness, and its shadow. Both get the last label."""
    size = float(dice.rng.uniform(25, 170))
    roughness = dice.uniform(0.4, 0.65)
    field = torch.stack([dice.field(size / 2**k) * roughness**k for k in range(5)]).sum(0)
    is_overcast, is_thin = dice.chance(0.25), dice.chance(0.4)
    threshold = torch.where(is_overcast, dice.uniform(-7, -2), dice.uniform(-0.3, 1.4))
    opacity = ((field - threshold) / dice.uniform(0.3, 3)).clamp(0, 1) * dice.chance(share)
    opacity = opacity * torch.where(is_thin, dice.uniform(0.2, 0.7), dice.uniform(0.8, 1))
    billows = 1 + dice.uniform(0.02, 0.15) * field.clamp(-3, 3)
    colour = dice.by_band(WATER_CLOUD).lerp(dice.by_band(ICE_CLOUD), dice.uniform(0, 1, 2))
    brightness = dice.uniform(0.3, 0.9) * billows

    shift = dice.rng.integers(-70, 70, 2).tolist()
    shadow = (1.6 * opacity.roll(shift, (2, 3))).clamp(max=1) * dice.uniform(0.55, 0.88)
    shadow = shadow * ~is_thin
    direct = (image - dice.by_band(HAZE)).clamp(min=0)
    skylight = 1 - 0.35 * dice.by_band(BLUENESS)
    image = (image - direct * shadow * skylight).lerp(brightness * colour, opacity)

    veil, shadow = opacity * brightness, shadow * (1 - water)
    hidden = (veil > CLOUD) | (shadow > SHADOW)
    labels = labels * ((veil < HAZE_ONLY) & (shadow < FAINT_SHADOW))
    labels[:, -1:] = torch.where(hidden, 1, labels[:, -1:])
    return image, labels


def through_air(dice: Dice, image: Tensor, shares: Sensing) -> Tensor:
    """Level-2A, Level-1C and all between, on clearer and hazier days, with other sun and bands."""
    gain, haze = dice.by_band(GAIN), dice.by_band(HAZE)
    corrected = dice.chance(shares.corrected)
    removed = torch.where(corrected, dice.uniform(0.7, 1.1), dice.uniform(-0.3, 0.3))
    image = (image - removed * haze) / gain**removed
    veil = dice.uniform(0, 0.02, 3) * (1 + 0.3 * dice.field(150))
    light = 0.085 * dice.normal() + 0.025 * dice.normal(len(BANDS))
    light = light + 0.05 * dice.normal() * (dice.by_band(BLUENESS) < 0.4)
    return (image + veil) * light.exp() + 0.002 * dice.normal(len(BANDS))


def through_sensor(dice: Dice, image: Tensor, is_rgb: Tensor, shares: Sensing) -> Tensor:
    """16-bit levels of the bands that a scene might have, at the resolution that it might have."""
    sharpening = dice.uniform(-0.6, 0.9) * dice.chance(0.4)
    image = image + sharpening * (image - blurred(image))
    image = image + dice.normal(*image.shape[1:]) * dice.uniform(0, 0.0025, 2)
    present = torch.ones(*image.shape[:2], 1, 1, dtype=torch.bool)
    odds = np.array([shares.four_bands, shares.six_bands, shares.any_bands])
    rng = dice.rng
    for chip in range(len(image)):
        kind = np.searchsorted(np.cumsum(odds), (1 - shares.rgb) * rng.random(), "right")
        bands = RGB if is_rgb[chip] else (FOUR, SIX, None, len(BANDS))[kind]
        if bands is None:
            bands = len(BANDS)
            present[chip, RGB:, 0, 0] = torch.from_numpy(rng.random(bands - RGB) < 0.5)
        present[chip, bands:] = False
        if rng.random() < ({SIX: shares.landsat, RGB: 2 * shares.coarse}.get(bands, shares.coarse)):
            coarseness = 3 if bands == SIX and rng.random() < 0.8 else rng.uniform(1.4, 4)
            image[chip] = _coarsened(image[chip], coarseness, "bicubic")
        elif rng.random() < shares.blocky:
            image[chip, FOUR:] = _coarsened(image[chip, FOUR:], 2, "nearest")
        if bands <= FOUR and rng.random() < shares.picture / (1 if bands == RGB else 3):
            image[chip, :bands] = _as_rgb_image(rng, image[chip, :bands])
    levels = (image * STEPS_16_BIT + ZERO_16_BIT).round().clamp(1, 2**15 - 1)
    return (levels * present.to(image.device)).short()


def _coarsened(bands: Tensor, coarseness: float, enlargement: str) -> Tensor:
    side = bands.shape[-1]
    small = interpolate(bands[None], round(side / coarseness), mode="area")
    return interpolate(small, side, mode=enlargement)[0]


def _as_rgb_image(rng: np.random.Generator, bands: Tensor, white: float = 0.275) -> Tensor:
    """An 8-bit image with a stretch of its own, read back as if level 255 were `white`."""
    shares = (bands / rng.uniform(0.2, 0.42)).clamp(0, 1) ** (1 / (1 + 0.7 * rng.random() ** 2))
    return (255 * shares).round() * (white / 255)
