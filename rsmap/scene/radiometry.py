"""What a band's values mean: from the user, from metadata, and from pixels if they leave no doubt.

A scene is never stretched by its own histogram. Pixels only choose between the few scalings that
products really have, so a crop is scaled as the scene that it came from.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rsmap.core.choices import RGB
from rsmap.core.errors import OptionError, ScalingError
from rsmap.core.options import Options
from rsmap.core.scaling import Units
from rsmap.scene.bands import BandChoice
from rsmap.scene.offset import SHIFT, Sample, has_dark_leaves, is_shifted, is_taken_off
from rsmap.scene.optional_bands import usable_bands
from rsmap.scene.pixel_sample import sample_pixels
from rsmap.scene.product import Finding, Product
from rsmap.scene.raster import Band, Calibration
from rsmap.scene.sensors import (
    HLS,
    LANDSAT_LEVEL2,
    NAMED_SCALING,
    SENTINEL2_SHIFTED,
    TEN_THOUSANDTHS,
    sentinel2_calibration,
)

RGB_IMAGE = Calibration(1 / 255)
DARK = 0.09
"""Nearly every scene has pixels darker than this in some band; shifted Sentinel-2 has none."""
NO_OFFSET = re.compile(rf"MSIL\w+_N0[0-3]\d\d_|{HLS.pattern}|ga_s2")
SATELLITE_SIZES = 8, 42
"""Metres. Finer sensors deliver raw counts that pixels cannot tell from reflectance x 10000."""


@dataclass(frozen=True)
class Radiometry:
    calibrations: dict[str, Calibration]
    finding: Finding
    units: Units
    """An 8-bit RGB image's values are display brightness from 0 to 1."""


def choose_radiometry(
    tiles: Sequence[Product], choice: BandChoice, options: Options
) -> list[Radiometry]:
    """Each tile by its own metadata. Tiles with none share one decision, which each must fit."""
    if options.offset and abs(options.offset) > 1:
        raise OptionError(
            f"--offset must be from -1 to 1, not {options.offset:g}; it is a reflectance, such "
            "as -0.1."
        )
    known = {role: choice.roles[role] for role in RGB} | choice.roles
    is_open = any(_offset_is_open(tile, tile.bands[known["red"]]) for tile in tiles)
    # A band that is all fill would empty the sample.
    for by_role in (known | (_dark_evidence(tiles, choice) if is_open else {}), known):
        roles, places = list(by_role), list(by_role.values())
        samples = [_sample(tile, places, len(tiles), options) for tile in tiles]
        if by_role == known or any(pixels.size for pixels in samples):
            break
    stated = [
        _stated(t, by_role, pixels, options) for t, pixels in zip(tiles, samples, strict=True)
    ]
    if silent := [index for index, (calibrations, _) in enumerate(stated) if not calibrations]:
        pooled = np.concatenate([samples[index] for index in silent], axis=1)
        first = tiles[silent[0]]
        found, reason = _from_pixels(first, first.bands[places[0]], pooled, choice.sensor, options)
        for index in silent:
            stated[index] = [found] * len(roles), reason
            if found is not RGB_IMAGE:
                _check_no_offset(tiles[index], samples[index], found, options)

    decided = []
    for tile, pixels, (calibrations, reason) in zip(tiles, samples, stated, strict=True):
        is_rgb_image = calibrations[0] is RGB_IMAGE
        value = "8-bit RGB image"
        if not is_rgb_image:
            if options.offset is not None:
                calibrations = [Calibration(c.scale, options.offset) for c in calibrations]
                reason += ", and --offset"
            _check_plausible(tile, pixels, calibrations, reason)
            value = "reflectance = " + "; ".join(dict.fromkeys(map(str, calibrations[:3])))
        scalings = dict(zip(roles, calibrations, strict=True))
        if not is_rgb_image and options.offset is None:
            _check_unstated_offset(tile, choice, dict(zip(roles, pixels, strict=True)), scalings)
        units: Units = "8-bit" if is_rgb_image else "reflectance"
        decided.append(Radiometry(scalings, Finding("scaling", value, reason), units))
    return decided


def _offset_is_open(product: Product, red: Band) -> bool:
    return not product.original and (red.calibration is None or red.calibration.offset != 0)


def _dark_evidence(tiles: Sequence[Product], choice: BandChoice) -> dict[str, int]:
    """Bands that are dark enough to show an offset even under cloud."""
    found = {role: at for role, at in choice.others.items() if role in ("cirrus", "swir22")}
    for tile in tiles:
        red = tile.bands[choice.roles["red"]]
        asked = {role: tile.bands[place] for role, place in found.items()}
        scaling = red.calibration or TEN_THOUSANDTHS
        usable = usable_bands(asked, red, scaling, red.raster.header.grid).bands
        found = {role: found[role] for role in usable}
    return found


def _sample(product: Product, places: list[int], tiles: int, options: Options) -> np.ndarray:
    if product.original and options.scale is None:
        return np.empty((len(places), 0))
    pixels = sample_pixels([[product.bands[place] for place in places]])
    return pixels[:, :: max(1, min(tiles, pixels.shape[1] // 2000)) | 1].copy()


def _stated(
    product: Product, roles: dict[str, int], pixels: np.ndarray, options: Options
) -> tuple[list[Calibration], str]:
    """The scaling that the user or the metadata gives, if any."""
    places, sample = list(roles.values()), dict(zip(roles, pixels, strict=True))
    calibrations, reason = _declared(product, places)
    is_rescaled = _is_8_bit(pixels) or (pixels.size and 0 < np.percentile(pixels, 99) < 2)
    if calibrations and is_rescaled and calibrations[0].scale * 255 < 0.05:
        calibrations = []  # it kept the name or tags of the product that it was made from
    if calibrations and calibrations[0] == (1, 0) and not is_rescaled:
        calibrations = []  # Earth Engine's arrays have a scale_factor that is the pixel size
    if options.scale is not None:
        if not calibrations:
            _check_no_offset(product, pixels, Calibration(options.scale), options)
        offsets = [c.offset for c in calibrations] or [0.0] * len(places)
        calibrations, reason = [Calibration(options.scale, o) for o in offsets], "--scale"
    if (
        calibrations
        and options.offset is None
        and _offset_is_gone(product, product.bands[places[0]], sample, calibrations[0])
    ):
        calibrations = [Calibration(c.scale) for c in calibrations]
        shown_by = "its flag shows" if product.offset_claim == "removed" else "dark pixels show"
        reason += f", whose offset {shown_by} to be taken off already"
    return calibrations, reason


def _declared(product: Product, places: list[int]) -> tuple[list[Calibration], str]:
    bands = [product.bands[place] for place in places]
    # HLS has no offset, but keeps the processing baseline of the Sentinel-2 scene that it is from.
    if HLS.search(product.clues) and bands[0].calibration in (None, SENTINEL2_SHIFTED):
        return [TEN_THOUSANDTHS] * len(bands), "its name or tags, which are those of HLS"
    if red := bands[0].calibration:
        source = product.calibrated_by if bands[0].given_calibration else "the file's tags"
        return [band.calibration or red for band in bands], source
    dtype = np.dtype(bands[0].header.dtype)
    for pattern, calibration, what in NAMED_SCALING:
        # A file that keeps a product's name in another type has been through other software.
        fits = dtype.kind != "f" and (dtype.itemsize == 1) == what.endswith("TCI")
        if fits and re.search(pattern, f"{product.clues} {bands[0].name}", re.S):
            return [calibration] * len(bands), f"its name, which is that of {what}"
    return [], ""


def _is_8_bit(pixels: np.ndarray) -> bool:
    return bool(pixels.size and pixels.min() >= 0 and 64 < pixels.max() <= 255)


def _from_pixels(
    product: Product, red: Band, pixels: np.ndarray, sensor: str | None, options: Options
) -> tuple[Calibration, str]:
    size = max(red.raster.header.grid.resolution)
    is_8_bit = red.header.dtype == "uint8" or _is_8_bit(pixels)
    is_landsat = (sensor or "").startswith("landsat")
    if is_8_bit and not is_landsat:
        return RGB_IMAGE, "values from 0 to 255"
    if not pixels.size:
        return TEN_THOUSANDTHS, "a scene with no data"
    dark = np.percentile(pixels, 1, axis=1)
    # Only atmospheric correction leaves dark pixels darker in blue than in green.
    if is_landsat and dark.min() > 7000 and dark[2] < min(dark[1], 9500):
        return LANDSAT_LEVEL2, "dark pixels that fit only Landsat Collection 2 Level-2"
    is_fraction = np.percentile(pixels, 99) < 2
    scale = 1.0 if is_fraction else TEN_THOUSANDTHS.scale
    knows_sensor = sensor == "sentinel2" or SATELLITE_SIZES[0] < size < SATELLITE_SIZES[1]
    if (is_fraction or knows_sensor) and not is_8_bit:
        reflectance = pixels * scale + (options.offset or 0)
        darkest = dark.min() * scale + (options.offset or 0)
        if _looks_like_ground(reflectance) and darkest < (DARK if options.offset is None else 0.4):
            what = "reflectance from 0 to 1" if is_fraction else "reflectance x 10000"
            return Calibration(scale), f"dark pixels that fit only {what}"
        if not is_fraction and DARK <= darkest < 0.25 and _looks_like_ground(reflectance - 0.1):
            raise ScalingError(
                f"{product.name} does not state its scaling, and its darkest pixels, about "
                f"{dark.min():.0f}, do not show whether 1000 was added. Pass --offset -0.1 for "
                "Sentinel-2 from baseline 04.00 on, else --offset 0; or --scale for other data."
            )
    raise ScalingError(
        f"{product.name} does not state its scaling, and its values, mostly {dark[:3].min():g} to "
        f"{np.percentile(pixels[:3], 99):g}, leave it in doubt. Pass --scale and --offset, so that "
        f"reflectance = value x scale + offset: {_likely_scalings(is_landsat, is_fraction)}."
    )


def _check_no_offset(
    product: Product, pixels: np.ndarray, assumed: Calibration, options: Options
) -> None:
    """Bare ground can be bright all over, but it is red. Bright plants or water mean an offset."""
    if options.offset is not None or assumed.offset or not pixels.size:
        return
    reflectance = pixels * assumed.scale
    darkest = np.percentile(reflectance, 1, axis=1).min()
    red, green = reflectance[:2, reflectance[0] <= np.percentile(reflectance[0], 5)].mean(1)
    if DARK <= darkest < 0.4 and (red < green or darkest > 0.22):
        raise ScalingError(
            f"The darkest pixels of {product.name} would have a reflectance of {darkest:.2f}, as "
            "if it had an offset. Pass --offset: -0.1 for Sentinel-2 from baseline 04.00 on, -0.2 "
            "for Landsat Level-2, or 0 for none."
        )


def _likely_scalings(is_landsat: bool, is_fraction: bool) -> str:
    if is_fraction:
        return (
            "--scale 1 for reflectance, or --scale 0.4 for a true-colour export with a gain of 2.5"
        )
    if is_landsat:
        return (
            "Level-2 has --scale 0.0000275 --offset -0.2, and Level-1 needs its MTL file (on "
            "Landsat 8 and 9, 0.00002 and -0.1, each over the sine of the sun's elevation)"
        )
    return (
        "--scale 0.0001 for reflectance x 10000, 0.00001526 for x 65535, or 0.0000061 for a 16-bit "
        "true-colour export with a gain of 2.5"
    )


def _looks_like_ground(reflectance: np.ndarray) -> bool:
    """In true reflectance what is very bright is white, like cloud, and no plant is bright."""
    brightest, dimmest = reflectance[:3].max(0), reflectance[:3].min(0)
    too_bright = (brightest > 0.35) | ((reflectance[1] == brightest) & (brightest > 0.19))
    coloured = brightest > 1.3 * dimmest
    return bool(np.mean(too_bright & coloured) < 0.03 and 0.015 < np.median(brightest) < 0.6)


def _offset_is_gone(product: Product, red: Band, sample: Sample, declared: Calibration) -> bool:
    """Some catalogues declare Sentinel-2's offset for files from which it was already taken."""
    if not sample["red"].size or not np.allclose(declared, SENTINEL2_SHIFTED, rtol=1e-3, atol=0):
        return False
    scaled = {role: values * declared.scale for role, values in sample.items()}
    stated_by_esa = red.header.states_offset or product.calibrated_by.startswith("MTD_")
    if (is_gone := is_taken_off(scaled, product.offset_claim, stated_by_esa)) is None:
        raise ScalingError(
            f"{product.name} declares an offset of -0.1, which may have been taken off already: "
            "its pixels leave it in doubt. Pass --offset -0.1 to apply it, or --offset 0 not to."
        )
    return is_gone


def _check_unstated_offset(
    product: Product, choice: BandChoice, sample: Sample, calibrations: dict[str, Calibration]
) -> None:
    """A scale often survives other software where Sentinel-2's offset does not."""
    red, band = calibrations["red"], product.bands[choice.roles["red"]]
    header = band.raster.header
    may_be_sentinel2 = choice.sensor == "sentinel2" or (
        choice.sensor is None and max(header.grid.resolution) > SATELLITE_SIZES[0]
    )
    never_had_one = (
        product.offset_claim == "never"
        or sentinel2_calibration(header.tags) == TEN_THOUSANDTHS
        or NO_OFFSET.search(product.clues)
    )
    is_plain = not red.offset and np.isclose(red.scale, (TEN_THOUSANDTHS.scale, 1)).any()
    if not (is_plain and may_be_sentinel2 and sample["red"].size) or never_had_one:
        return
    scaled = {role: values * calibrations[role].scale for role, values in sample.items()}
    if has_dark_leaves({role: values + SHIFT for role, values in scaled.items()}):
        raise ScalingError(
            f"Plants in {product.name} have reflectances below zero, as if Sentinel-2's offset "
            "had been taken off twice. Pass --offset 0.1 to put it back, or --offset 0 not to."
        )
    if not is_shifted(scaled):
        return
    darker = [product.bands[at] for at in _dark_evidence([product], choice).values()]
    pixels = sample_pixels([[band, *darker]])[1:]
    if pixels.size and np.percentile(pixels, 1, axis=1).min() * red.scale < DARK:
        return
    raise ScalingError(
        f"{product.name} states no offset, but its plants and water are as bright as if 1000 had "
        "been added. Pass --offset -0.1 for Sentinel-2 from baseline 04.00 on, else --offset 0."
    )


def _check_plausible(
    product: Product, pixels: np.ndarray, calibrations: list[Calibration], reason: str
) -> None:
    if not pixels.size:
        return
    scales, offsets = np.array(calibrations[:3]).T[:, :, None]
    low, high = np.percentile((pixels[:3] * scales + offsets).max(0), (25, 90), method="lower")
    if not (low <= 1.5 and high >= 0.002):
        raise ScalingError(
            f"By {reason}, {product.name} has reflectances of about {low:.3g} to {high:.3g}, where "
            "land has 0.02 to 0.4. Pass --scale and --offset: reflectance = value x scale + offset."
        )
