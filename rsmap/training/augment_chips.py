"""Augmentation of cut-and-paste chips, with what real scenes have and training sets lack.

Images are float grey levels (rows, columns, 3).
"""

import cv2
import numpy as np
from numpy.random import Generator

from rsmap.core.choices import CHIP
from rsmap.training.recipe import ChipAugmentation
from rsmap.training.shapes import plot, smooth_noise

# Light that clear air scatters into a satellite's red, green and blue, as grey levels.
AIRLIGHT = np.array([22, 36, 60], np.float32)
SEDIMENT = np.array([[0.5, 1.0, 0.7], [1.0, 0.85, 0.45]], np.float32)  # greenish, brownish


def rough_water(rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Grey levels to add to water: sediment, sun glint, waves and whitecaps."""
    brown = rng.random()
    colour = (1 - brown) * SEDIMENT[0] + brown * SEDIMENT[1]
    plume = 1 + rng.uniform(0, 0.3) * smooth_noise(rng, shape, rng.uniform(20, 90))
    sediment = 45 * rng.random() ** 1.5 * plume[..., None] * colour

    reach = np.round(rng.uniform(-3, 3, 2)).astype(int)
    waves = _streaked(smooth_noise(rng, shape, rng.uniform(1, 2.5)), reach)
    height = 5.5 * rng.random() ** 1.4
    caps = (rng.random(shape[:2]) < 0.02 * rng.random() ** 3) * rng.exponential(20, shape[:2])
    glint = height * (waves + rng.uniform(0, 3)) + cv2.GaussianBlur(caps, (0, 0), 0.5)
    return (sediment + glint[..., None]).astype(np.float32)


def shallows(rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Grey levels to add to water: its bed, weed and wind streaks at every scale, and grain."""

    def mottle(roughness: float) -> np.ndarray:
        octaves = [smooth_noise(rng, shape, 3.0**k) * roughness ** (4 - k) for k in range(5)]
        return np.sum(octaves, axis=0)[..., None]

    bed = rng.uniform(0, 6) * mottle(rng.uniform(0.4, 0.8)) * rng.uniform(0.5, 1.2, 3)
    tint = rng.uniform(0, 4) * mottle(0.45) * rng.standard_normal(3)
    return (bed + tint).astype(np.float32)


def peat(rng: Generator, image: np.ndarray) -> np.ndarray:
    """Grey levels to add to water, which make it the black, brown or green of a still pond."""
    colour = rng.uniform(12, 75) * np.array([1, rng.uniform(0.9, 1.4), rng.uniform(0.35, 1.1)])
    return (rng.uniform(0.7, 1) * (colour - image)).astype(np.float32)


def withering(rng: Generator, image: np.ndarray, hazy: bool) -> np.ndarray:
    """Grey levels to add to land, which turn green to the brown of dry grass or bare trees."""
    ground = image - AIRLIGHT * hazy
    green = np.maximum(ground[..., 1] - ground[..., 0], 0)
    amount = (rng.uniform(0.3, 1.2) + 0.4 * smooth_noise(rng, image.shape, 50)).clip(0, 1.4)
    return (green * amount)[..., None] * np.array([1.6, 0.2, 0.3], np.float32)


def leafless(rng: Generator, image: np.ndarray) -> np.ndarray:
    """A wood in winter: brown litter under the parallel shadows of its trunks."""
    grey = image.mean(2, keepdims=True).clip(1)
    crowns = grey / (cv2.blur(grey, (15, 15))[..., None] + 1)
    litter = rng.uniform(55, 135) * (1 + rng.uniform(0.05, 0.3) * np.array([1, 0, -0.9]))
    turn = rng.uniform(3, 10) * np.exp(2j * np.pi * rng.random())
    reach = np.round([turn.real, turn.imag]).astype(int)
    trunks = _streaked(smooth_noise(rng, image.shape, rng.uniform(1, 1.6)), reach)
    light = rng.uniform(0.08, 0.25) * trunks
    for size in (12, 1):
        light = light + rng.uniform(0, 0.12) * smooth_noise(rng, image.shape, size)
    return (litter * crowns ** rng.uniform(0.2, 0.9) * np.exp(light)[..., None]).astype(np.float32)


def garden_trees(rng: Generator, image: np.ndarray) -> np.ndarray:
    """How far trees hide each pixel of a town: its dark green, and crowns over its streets."""
    soft = cv2.blur(image, (3, 3))
    green = ((soft[..., 1] - soft[..., 0]) / 4 + 0.5).clip(0, 1) * (soft.mean(2) < 115)
    crowns = (2 * (smooth_noise(rng, image.shape, 9) - rng.uniform(0.1, 1.2))).clip(0, 0.75)
    return np.maximum(green, crowns)


def _streaked(noise: np.ndarray, reach: np.ndarray) -> np.ndarray:
    middle = np.abs(reach).max()
    streak = np.zeros((2 * middle + 1,) * 2, np.float32)
    cv2.line(streak, tuple(middle - reach), tuple(middle + reach), (1.0,))
    return cv2.filter2D(noise, -1, streak / np.linalg.norm(streak))


def shade(rng: Generator) -> np.ndarray:
    """Factors that darken a chip where trees and buildings hide a low sun. Sky light is blue."""
    hidden = np.zeros((CHIP, CHIP), np.float32)
    for _ in range(rng.integers(1, 7)):
        hidden[plot(rng) > 0] = 1
    hidden[smooth_noise(rng, hidden.shape, rng.uniform(3, 9)) > rng.uniform(0.9, 2.5)] = 1
    if rng.random() < 0.3:  # a hillside, or a cloud's shadow
        hidden[smooth_noise(rng, hidden.shape, 110) > 0] = 1
    depth = rng.uniform(0.35, 0.75) * (1 - rng.uniform(0, 0.45) * np.array([0, 0.4, 1]))
    return (1 - cv2.GaussianBlur(hidden, (0, 0), 0.7)[..., None] * depth).astype(np.float32)


def add_cloud(rng: Generator, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The image under cloud and its shadow, and the cloud's opacity."""
    size = rng.uniform(20, 120)
    field = sum(smooth_noise(rng, image.shape, size / 2**k) * 0.55**k for k in range(5))
    overcast = rng.random() < 0.25
    threshold = rng.uniform(-5, -2) if overcast else rng.uniform(-0.5, 1.3)
    opacity = np.clip((field - threshold) / rng.uniform(0.3, 2), 0, 1) * rng.uniform(0.8, 1)
    shadow = np.roll(opacity, rng.integers(-60, 60, 2), (0, 1))[..., None] * rng.uniform(0, 0.6)
    ground = image - shadow * np.maximum(image - AIRLIGHT, 0)
    billows = 1 + rng.uniform(0.02, 0.15) * np.asarray(field)[..., None]
    tint = 1 + rng.uniform(0, 0.1) * np.array([-1, -0.6, 0.6])
    cloud = 160 * 2.6 ** rng.random() * billows * tint
    return (ground + opacity[..., None] * (cloud - ground)).astype(np.float32), opacity


def through_sensor(rng: Generator, image: np.ndarray, shares: ChipAugmentation) -> np.ndarray:
    """The image as another sensor records it on another day, in 8 bits."""
    if rng.random() < shares.true_colour:  # made for the eye: haze taken off, dark tones lifted
        image = _haze(image, rng.uniform(-0.9, -0.3)).clip(0) * rng.uniform(0.65, 1.1)
        image = _stretch(rng, 255 * (image / 255) ** rng.uniform(0.6, 1))
    elif rng.random() < shares.clear_air:  # atmospherically corrected, as Level-2A is
        image = _haze(image, rng.uniform(-1.05, -0.4))
    elif rng.random() < shares.light:
        image = _haze(image, rng.uniform(-0.2, 0.4)) + 15 * rng.random() ** 3
    if rng.random() < shares.light:
        gain = np.exp(rng.normal(0, 0.12) + rng.normal(0, 0.025, 3))
        image = image * gain.astype(np.float32)
    if rng.random() < shares.stretch:
        image = _stretch(rng, image)
    if rng.random() < shares.deep_blacks:
        black = np.percentile(image, 0.5) * rng.uniform(0.5, 1)
        image = 255 * ((image - black).clip(0) / max(255 - black, 64)) ** rng.uniform(0.85, 1.3)
    if rng.random() < shares.coarse:
        side = len(image)
        small = round(side / rng.uniform(1.3, 4))
        image = cv2.resize(image, (small, small), interpolation=cv2.INTER_AREA)
        image = cv2.resize(image, (side, side), interpolation=cv2.INTER_CUBIC)
    elif rng.random() < shares.focus:
        detail = image - cv2.GaussianBlur(image, (0, 0), rng.uniform(0.6, 1.2))
        image = image + rng.uniform(-0.8, 1.3) * detail
    if rng.random() < shares.noise:
        grey = rng.standard_normal((*image.shape[:2], 1), np.float32) * rng.uniform(0, 1.2)
        image = image + grey + rng.standard_normal(image.shape, np.float32) * rng.uniform(0, 1.8)
    levels = np.clip(image + 0.5, 0, 255).astype(np.uint8)
    if rng.random() < shares.jpeg:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(80, 100))]
        encoded = cv2.imencode(".jpg", levels[..., ::-1], quality)[1]
        levels = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))
    return levels


def _stretch(rng: Generator, image: np.ndarray) -> np.ndarray:
    """Each 8-bit RGB image has its own gamma, contrast, saturation and white balance."""
    gamma, contrast, saturation = np.exp(rng.normal(0, (0.18, 0.18, 0.25)))
    image = 255 * (image.clip(0) / 255) ** gamma
    grey = image.mean(2, keepdims=True)
    image = 110 + (grey - 110) * contrast + (image - grey) * saturation
    return (image + rng.normal(0, 3.5, 3)).astype(np.float32)


def _haze(image: np.ndarray, amount: float) -> np.ndarray:
    """More air scatters light in and dims the ground; an amount of -1 is no air at all."""
    return (image + amount * AIRLIGHT) * (1 - 0.17 * amount)
