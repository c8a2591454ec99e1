"""A scene for weights that were trained on a file's own numbers, whose meaning is not known."""

import re
from collections.abc import Sequence

import numpy as np

from rsmap.choices import unnamed_bands
from rsmap.errors import OptionError, SceneError
from rsmap.options import Options
from rsmap.scene.bands import BandChoice, as_given, choose_sensor, meanings_of, quality_places
from rsmap.scene.product import Finding, Product
from rsmap.scene.radiometry import Radiometry
from rsmap.scene.raster import Calibration
from rsmap.scene.sample import sample_pixels
from rsmap.scene.sensors import band_key
from rsmap.weights.info import WeightsInfo

MAX_RATIO = 5
"""No two scenes in the same units differ by this much in every band."""
MOSTLY = 0.9


def choose_numbered_bands(
    tiles: Sequence[Product], options: Options, wanted: Sequence[str]
) -> BandChoice:
    """The weights' bands by name, or by place if they have no names."""
    product = tiles[0]
    sensor, _ = choose_sensor(product, options)
    quality = quality_places(tiles, {})
    spectral = [place for place in range(len(product.bands)) if place not in quality]
    if options.bands is not None:
        given = options.bands
        if isinstance(given, str) and not re.search("[=:]", given):
            listed = re.findall(r"[^,;\s]+", given)
            if len(listed) != len(wanted):
                raise OptionError(
                    f"--bands lists {len(listed)}, and the weights take {len(wanted)}."
                )
            given = dict(zip(wanted, listed, strict=True))
        found, reason = as_given(product, given, wanted), "--bands"
    elif tuple(wanted) == unnamed_bands(len(wanted)):
        if len(spectral) != len(wanted):
            raise SceneError(
                f"The weights take {len(wanted)} bands by their order, and {product.name} has "
                f"{len(spectral)}. If they are among these, list them, as in --bands 2,3,4."
            )
        found, reason = dict(zip(wanted, spectral, strict=True)), "their order"
    else:
        keys = [band_key(band.name) for band in product.bands]
        names = zip(keys, meanings_of(product, sensor), strict=True)
        found = {name: place for place, both in enumerate(names) for name in both if name in wanted}
        reason = "the bands' names"
    if missing := [name for name in wanted if name not in found]:
        raise SceneError(
            f"The weights need the band {missing[0]}, which {product.name} lacks, by {reason}. "
            f"They take {', '.join(wanted)}; if those are there, list their places in --bands."
        )
    roles = {name: found[name] for name in wanted}
    used = ", ".join(product.names[place] or str(place + 1) for place in roles.values())
    quality = {place: kind for place, kind in quality.items() if place not in roles.values()}
    return BandChoice(roles, quality, sensor, [Finding("bands", used, reason)])


def check_numbers(
    tiles: Sequence[Product], choice: BandChoice, options: Options, info: WeightsInfo
) -> list[Radiometry]:
    """Refuse numbers that are unlike those of the training data: the map would be wrong."""
    name = tiles[0].name
    bands = [[tile.bands[place] for place in choice.roles.values()] for tile in tiles]
    if options.offset:
        raise OptionError("These weights take a file's own numbers, so --offset has no meaning.")
    as_stored = Calibration(options.scale or 1.0)
    pixels = sample_pixels(bands) * as_stored.scale
    if pixels.size:
        low, high = np.array(info.scaling.ranges).T
        step = (high - low) / 255
        mean, std = low + step * info.scaling.mean, step * info.scaling.std
        if choice.findings[0].reason == "their order":
            _check_order(name, pixels, mean, std, list(choice.roles.values()))
        ratios = np.hypot(pixels.mean(1), pixels.std(1)) / np.hypot(mean, std)
        outside = ((pixels < low[:, None]) | (pixels > high[:, None])).mean(1)
        if ratios.max() < 1 / MAX_RATIO or outside.max() > MOSTLY:
            band = int(outside.argmax())
            raise SceneError(
                f"The weights were trained on values of {low[band]:.4g} to {high[band]:.4g} in "
                f"band {info.bands[band]}, and {name} has about {np.median(pixels[band]):.4g}. "
                "Give a scene in the same units, or a --scale that converts them."
            )
    shifted = any(band.calibration and band.calibration.offset for tile in bands for band in tile)
    if shifted and options.offset is None:
        raise SceneError(
            f"{name} states an offset, and the weights take a file's own numbers. Pass --offset 0 "
            "if their training images had the same offset in them."
        )
    value = "the file's own numbers" + (f" x {options.scale:g}" if options.scale else "")
    finding = Finding("scaling", value, "the weights were trained on such")
    return [Radiometry(dict.fromkeys(choice.roles, as_stored), finding, "numbers")] * len(tiles)


def _check_order(
    name: str, pixels: np.ndarray, mean: np.ndarray, std: np.ndarray, places: list[int]
) -> None:
    """Each band's level and spread tell it from the others, where another order fits far better."""
    from scipy.optimize import linear_sum_assignment

    spread = np.maximum(pixels.std(1), 1e-3 * std.min())
    misfit = np.abs(pixels.mean(1) - mean[:, None]) / std[:, None]
    misfit += np.abs(np.log(spread / std[:, None]))
    own, order = linear_sum_assignment(misfit)
    if misfit[own, order].sum() < misfit.trace() / 2 - 0.1:
        better, as_is = (",".join(str(places[band] + 1) for band in o) for o in (order, own))
        raise SceneError(
            f"The bands of {name} seem to be in another order than the weights were trained on. "
            f"Pass --bands {better} for the order that fits best, or --bands {as_is} to keep this."
        )
