"""A scene for weights that were trained on raw pixel values, and checks of its values."""

import re
from collections.abc import Sequence

import numpy as np

from rsmap.core.choices import unnamed_bands
from rsmap.core.errors import OptionError, SceneError
from rsmap.core.options import Options
from rsmap.core.scaling import Scaling, misfit, usual_values
from rsmap.scene.bands import BandChoice, as_given, choose_sensor, meanings_of, quality_places
from rsmap.scene.pixel_sample import sample_spectra
from rsmap.scene.product import Finding, Product
from rsmap.scene.radiometry import Radiometry
from rsmap.scene.raster import Calibration
from rsmap.scene.sensors import band_key

BY_ORDER = "their order"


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
        found, reason = dict(zip(wanted, spectral, strict=True)), BY_ORDER
    else:
        keys = [band_key(band.name) or band.header.colour for band in product.bands]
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


def read_as_numbers(
    tiles: Sequence[Product], choice: BandChoice, options: Options
) -> list[Radiometry]:
    """Any scale and offset that a file states are applied, as they were in training."""
    decided = []
    for tile in tiles:
        stated = {role: tile.bands[place].calibration for role, place in choice.roles.items()}
        scalings = {
            role: Calibration(
                options.scale or (own.scale if own else 1.0),
                options.offset if options.offset is not None else own.offset if own else 0.0,
            )
            for role, own in stated.items()
        }
        value = "number = " + "; ".join(dict.fromkeys(map(str, scalings.values())))
        finding = Finding("scaling", value, "the weights were trained on raw pixel values")
        decided.append(Radiometry(scalings, finding, "numbers"))
    return decided


def check_like_training(
    tiles: Sequence[Product],
    choice: BandChoice,
    radiometry: Radiometry,
    options: Options,
    bands: Sequence[str],
    scaling: Scaling,
) -> None:
    """Refuse values that are unlike those of the training data: the map would be wrong."""
    if radiometry.units != scaling.units or not set(bands) <= set(choice.roles):
        return  # refused later, with a plainer cause
    places = [choice.roles[role] for role in bands]
    scales, offsets = np.array([radiometry.calibrations[role] for role in bands]).T[..., None]
    pixels = sample_spectra([tiles[0].bands[place] for place in places]) * scales + offsets
    if pixels.size and choice.findings[0].reason == BY_ORDER:
        _check_order(tiles[0].name, pixels, *usual_values(scaling), places)
    strict = scaling.raw and options.scale is None and options.offset is None
    if cause := misfit(pixels, bands, scaling, strict):
        raise SceneError(
            f"{tiles[0].name} {cause}. Pass --scale and --offset to convert them to the same units"
            + (", or --offset 0 if they are so." if strict else ".")
        )


def _check_order(
    name: str, pixels: np.ndarray, mean: np.ndarray, std: np.ndarray, places: list[int]
) -> None:
    """Each band's level and spread tell it from the others, where another order fits far better."""
    from scipy.optimize import linear_sum_assignment

    spread = np.maximum(pixels.std(1), 1e-3 * std.min())
    cost = np.abs(pixels.mean(1) - mean[:, None]) / std[:, None]
    cost += np.abs(np.log(spread / std[:, None]))
    own, order = linear_sum_assignment(cost)
    if cost[own, order].sum() < cost.trace() / 2 - 0.1:
        better, as_is = (",".join(str(places[band] + 1) for band in o) for o in (order, own))
        raise SceneError(
            f"The bands of {name} seem to be in another order than the weights were trained on. "
            f"Pass --bands {better} for the order that fits best, or --bands {as_is} to keep this."
        )
