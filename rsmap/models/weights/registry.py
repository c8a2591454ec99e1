"""The shipped weights, and which of them suit a scene."""

from pathlib import Path

from rsmap.core.choices import DEFAULT_MODEL, ModelName
from rsmap.core.errors import WeightsError
from rsmap.models.weights.file import Weights, read_weights
from rsmap.models.weights.integrity import SHIPPED

NAMES = ("landcover", "sentinel2", "aerial")
WITH_LANDCOVER = ("fg_swin_kan",)
COARSEST_SHIPPED = 10.0
"""Resolution of the coarsest shipped weights, in metres."""
AERIAL_BELOW = 2.5
MAX_ENLARGEMENT = 4.04
"""Weights take pixels up to four times their own size, and a little for the map projection."""


def shipped_weights(model: str) -> dict[str, Weights]:
    return {name: _shipped(name, model) for name in NAMES if ships(name, model)}


def ships(name: str, model: str) -> bool:
    return name != "landcover" or model in WITH_LANDCOVER


def _shipped(name: str, model: str) -> Weights:
    if not ships(name, model):
        raise WeightsError(
            f"{model} has no {name} weights. Pass --model {' or '.join(WITH_LANDCOVER)}, or leave "
            "out --weights."
        )
    return read_weights(SHIPPED / f"{name}_{model}.safetensors")


def find_weights(name: str | Path, model: ModelName | None) -> Weights:
    """Shipped weights by name, or a file."""
    if isinstance(name, str) and name.lower() in NAMES:
        return _shipped(name.lower(), model or DEFAULT_MODEL)
    if not Path(name).is_file():
        raise WeightsError(f"--weights {name} is neither a file nor one of {', '.join(NAMES)}.")
    weights = read_weights(Path(name))
    if model and model != weights.info.model:
        raise WeightsError(f"{name} is for {weights.info.model}, not {model}. Leave out --model.")
    return weights


def suited_to(pixel_size: float, is_rgb_image: bool, model: str | None = None) -> tuple[str, str]:
    """The name of the shipped weights for a scene, and why."""
    if pixel_size < AERIAL_BELOW:
        return "aerial", f"pixels under {AERIAL_BELOW} m"
    if is_rgb_image and pixel_size < 0.95 * COARSEST_SHIPPED:
        return "aerial", "an 8-bit RGB image finer than Sentinel-2"
    name = "landcover" if ships("landcover", model or DEFAULT_MODEL) else "sentinel2"
    return name, f"pixels from {AERIAL_BELOW} to {4 * COARSEST_SHIPPED:.0f} m"
