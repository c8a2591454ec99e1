"""Which band is which: from the user, from names, and from pixels where they leave no doubt."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rsmap.core.choices import RGB
from rsmap.core.errors import OptionError, SceneError
from rsmap.core.options import Options
from rsmap.scene.band_order import USUAL_STACKS, places_by_wavelength, stack_order, visible_order
from rsmap.scene.optional_bands import RED_EDGE_AND_SWIR, places_by_name
from rsmap.scene.pixel_sample import sample_pixels
from rsmap.scene.product import Finding, Product
from rsmap.scene.quality import QUALITY_BANDS
from rsmap.scene.sensors import SENSORS, band_key, meaning_of, sensor_named_in

ROLES = (*RGB, "nir")
EXAMPLE = "--bands red=3,green=2,blue=1,nir=4"
COARSEST_AERIAL = 8.0
NAMED = "the product's name or metadata"
DISPUTED_NUMBERS = ("b5", "b6", "b7", "b11")


@dataclass(frozen=True)
class BandChoice:
    """Places in a product's list of bands."""

    roles: dict[str, int]
    """The bands that the weights need, and any near infrared."""
    quality: dict[int, str]
    sensor: str | None
    findings: list[Finding]
    others: dict[str, int] = field(default_factory=dict)
    """Red-edge, short-wave infrared and cirrus bands. None has been opened."""


class Listing(NamedTuple):
    """As much of a product as an image of a class folder has."""

    name: str
    names: Sequence[str]
    in_one_file: bool = True


def choose_bands(
    tiles: Sequence[Product], options: Options, wanted: Sequence[str] = RGB
) -> BandChoice:
    """Decide once for products that have the same bands. Any near infrared is found unasked."""
    product = tiles[0]
    keys = [band_key(band.name) for band in product.bands]
    sensor, sensor_reason = choose_sensor(product, options)
    sought = tuple(dict.fromkeys((*ROLES, *wanted)))
    if options.bands is not None:
        allowed = tuple(dict.fromkeys((*sought, *RED_EDGE_AND_SWIR)))
        roles, reason = as_given(product, options.bands, allowed), "--bands"
    else:
        keys = _without_places(product, sensor)
        roles, reason = _by_wavelength(product, keys, sensor), "the bands' wavelengths"
        if not roles:
            roles, reason = _by_name(product, keys, sensor, sought), "the bands' names"
        if not (roles or any(keys)) and (order := sensors_order(product, sensor)):
            roles, reason = _by_name(product, order, sensor, sought), "the sensor's own order"
    quality = quality_places(tiles, roles)
    if not roles:
        spectral = [place for place in range(len(keys)) if place not in quality]
        if len(spectral) < 3 or (product.in_one_file and not any(keys[p] for p in spectral)):
            roles, reason = _unnamed(tiles, spectral, sensor)
    quality = {place: key for place, key in quality.items() if place not in roles.values()}
    if sensor_reason not in ("--sensor", NAMED) and not options.bands and _may_be_landsat(keys):
        roles = {
            r: at for r, at in roles.items() if r in sought or keys[at] not in DISPUTED_NUMBERS
        }
    if missing := [role for role in RGB if role not in roles]:
        names = ", ".join(band.name or str(place) for place, band in enumerate(product.bands, 1))
        raise SceneError(
            f"{product.name} has no {' or '.join(missing)} band, by {reason} (it has {names}). "
            f"rsmap needs red, green and blue; if they are there, name them, as in {EXAMPLE}."
        )
    used = [f"{r}={product.bands[roles[r]].name or roles[r] + 1}" for r in sought if r in roles]
    findings = [Finding("sensor", SENSORS[sensor].title, sensor_reason)] if sensor else []
    findings.append(Finding("bands", ", ".join(used), reason))
    others = {role: roles.pop(role) for role in tuple(roles) if role not in sought}
    return BandChoice(roles, quality, sensor, findings, others)


def _may_be_landsat(keys: Sequence[str]) -> bool:
    """Bands 2 to 4 are the same on Sentinel-2 and Landsat 8; those from 5 on are not."""
    return not {"b8a", "b12", "scl"} & set(keys) and ("b8" not in keys or "b10" in keys)


def named_places(
    listing: Product | Listing, given: str | Mapping[str, int | str] | None, sensor: str | None
) -> dict[str, int]:
    """Every spectral band by what it sees, or those that are given. Empty unless all have names."""
    sensor = sensor or _sensor_of_bands(listing.names)
    if given:
        numbered = SENSORS[sensor].roles if sensor else {}
        return {numbered.get(name, name): at for name, at in as_given(listing, given).items()}
    meanings = meanings_of(listing, sensor)
    spectral = [name for name in meanings if name not in QUALITY_BANDS]
    if not all(spectral) or len(set(spectral)) < len(spectral):
        return {}
    return {name: meanings.index(name) for name in spectral}


def meanings_of(product: Product | Listing, sensor: str | None) -> list[str]:
    return [meaning_of(key, sensor) for key in _without_places(product, sensor)]


def _sensor_of_bands(names: Sequence[str]) -> str | None:
    keys = set(map(band_key, names))
    padded = any(re.match(r"(?i)b0[2-8](\b|_)", name) for name in names)
    is_sentinel2 = {"b8a", "b12", "scl"} & keys or (padded and ("b1" not in keys or "b8" in keys))
    return "sentinel2" if is_sentinel2 else None


def choose_sensor(product: Product, options: Options) -> tuple[str | None, str]:
    if options.sensor:
        return options.sensor, "--sensor"
    if sensor := sensor_named_in(product.clues):
        return sensor, NAMED
    if sensor := _sensor_of_bands(product.names):
        return sensor, "the bands' names"
    keys = [band_key(name) for name in product.names]
    if {"b2", "b3", "b4"} <= set(keys) and "b1" not in keys:
        size = product.bands[keys.index("b4")].raster.header.grid.resolution
        if 8 < max(size) < 12:
            return "sentinel2", "bands B2, B3 and B4 at 10 m"
    return None, ""


def as_given(
    product: Product | Listing, given: str | Mapping[str, int | str], allowed: Sequence[str] = ()
) -> dict[str, int]:
    """The places that `--bands` gives. It may use any names unless some are `allowed`."""
    keys = [band_key(name) for name in product.names]
    if isinstance(given, str):
        entries = re.split(r"[,;\s]+", re.sub(r"\s*[=:]\s*", "=", given).strip(",; \t\n"))
        pairs = [entry.partition("=")[::2] for entry in entries]
    else:
        pairs = [(role, str(band)) for role, band in given.items()]
    wanted = {role if role in allowed else band_key(role): band for role, band in pairs}
    is_unknown = allowed and not set(wanted) <= set(allowed)
    if len(wanted) < len(pairs) or is_unknown or not all((*wanted, *wanted.values())):
        names = f"{', '.join(allowed[:-1])} and {allowed[-1]}" if allowed else "names and places"
        raise OptionError(f"--bands takes {names}, each once, as in {EXAMPLE}; not '{given}'.")
    by_place = {
        r: int(b) - 1 for r, b in wanted.items() if b.isdecimal() and 0 < int(b) <= len(keys)
    }
    labels = {role: band_key(f"b{b}" if b.isdecimal() else b) for role, b in wanted.items()}
    by_label = {role: keys.index(label) for role, label in labels.items() if label in keys}
    if product.in_one_file:
        by_label = {role: place for role, place in by_label.items() if not wanted[role].isdecimal()}
    elif len(by_label) == len(by_place) == len(wanted) and by_label != by_place:
        raise OptionError(
            f"In --bands, a number could be a file's place or its band number in {product.name}. "
            "Give the names, as in red=B4,green=B3,blue=B2."
        )
    roles = by_label if len(by_label) == len(wanted) else by_label | by_place
    if absent := [band for role, band in wanted.items() if role not in roles]:
        raise OptionError(
            f"--bands names band {absent[0]}, which {product.name} lacks: it has {len(keys)}, "
            "counted from 1."
        )
    if len(set(roles.values())) < len(roles):
        raise OptionError(f"--bands gives one band two roles: '{given}'.")
    return roles


def _without_places(product: Product | Listing, sensor: str | None) -> list[str]:
    """Blank the names that only count the bands: `Band 2`, and often `b1`, `b2`, `b3`."""
    keys = [band_key(name) for name in product.names]
    counts_up = [name.lower() for name in product.names] == [
        f"b{place}" for place in range(1, len(keys) + 1)
    ]
    # Those are Landsat's real numbers only if its stack starts at band 1, as a whole one does.
    is_own = sensor is None or SENSORS[sensor].roles.get("b1") == "blue"
    is_own = is_own or (sensor in ("landsat8", "landsat9") and len(keys) >= 7)
    if product.in_one_file and counts_up and not is_own:
        return [""] * len(keys)
    return ["" if re.fullmatch(r"(band|layer|channel)?\d*", key) else key for key in keys]


def sensors_order(product: Product, sensor: str | None) -> list[str]:
    """The sensor's bands, unless the file's colour tags say otherwise."""
    if sensor is None or not product.in_one_file:
        return []
    order = SENSORS[sensor].stacks.get(len(product.bands), ())
    meanings = [SENSORS[sensor].roles.get(key, key) for key in order]
    tags = [band.header.colour for band in product.bands]
    is_contradicted = "red" in tags and order and meanings[tags.index("red")] != "red"
    return [] if is_contradicted else list(order)


def _by_wavelength(product: Product, keys: list[str], sensor: str | None) -> dict[str, int]:
    """Only where the names do not give red, green and blue."""
    if not product.in_one_file or set(RGB) <= {meaning_of(key, sensor) for key in keys}:
        return {}
    roles = places_by_wavelength([band.header.wavelength for band in product.bands])
    return roles if set(RGB) <= set(roles) else {}


def _by_name(
    product: Product, keys: list[str], sensor: str | None, sought: Sequence[str]
) -> dict[str, int]:
    numbered = SENSORS[sensor].roles if sensor else {}
    meanings = [meaning_of(key, sensor) for key in keys]
    if repeated := [role for role in sought if meanings.count(role) > 1]:
        raise SceneError(
            f"{product.name} has more than one {repeated[0]} band. Choose, as in {EXAMPLE}."
        )
    roles = {role: meanings.index(role) for role in (*sought, "cirrus") if role in meanings}
    roles = places_by_name(meanings, sensor) | roles
    roles = {role: keys.index(role) for role in sought if role in keys} | roles
    if "nir08" in meanings:
        roles.setdefault("nir", meanings.index("nir08"))
    if (
        not set(RGB) <= set(roles)
        and not numbered
        and sum(k[1:].isdigit() and k[0] == "b" for k in keys) > 2
    ):
        raise SceneError(
            f"{product.name} numbers its bands, and band 4 is red on Sentinel-2 and Landsat 8 but "
            f"near infrared on Landsat 5 and 7. Pass --sensor ({', '.join(SENSORS)}), or --bands."
        )
    return roles


def quality_places(tiles: Sequence[Product], roles: dict[str, int]) -> dict[int, str]:
    keys = enumerate(map(band_key, tiles[0].names))
    quality = {place: key for place, key in keys if key in QUALITY_BANDS}
    return quality | dict.fromkeys(_alpha_places(tiles, roles), "alpha")


def _alpha_places(tiles: Sequence[Product], roles: dict[str, int]) -> list[int]:
    """The last band, if it is a mask. NAIP's near infrared is often tagged as alpha, and is not."""
    bands = tiles[0].bands
    last = len(bands) - 1
    if last < 3 or last in roles.values() or not tiles[0].in_one_file:
        return []
    tagged = bands[last].header.colour == "alpha"
    if not tagged and (bands[last].name or last > 4):
        return []
    colour, values = sample_pixels([[t.bands[0], t.bands[last]] for t in tiles], keep_zeros=True)
    values = values[(values != 0) | (colour != 0)]
    clear_cut = np.isin(values, (0, 255, 32767, 65535))
    # A real alpha band may have soft edges.
    return [last] if clear_cut.all() or clear_cut.mean() > (0.8 if tagged else 0.95) else []


def _unnamed(
    tiles: Sequence[Product], spectral: list[int], sensor: str | None
) -> tuple[dict[str, int], str]:
    product = tiles[0]
    headers = [product.bands[place].header for place in spectral]
    if len(spectral) < 3:
        raise SceneError(
            f"{product.name} has {len(spectral)} band{'s' * (len(spectral) != 1)}, as radar, "
            "elevation or one band of a product has. rsmap needs red, green and blue: give a "
            "colour image, or the folder that has a file for each."
        )
    colours = {h.colour: place for h, place in zip(headers, spectral, strict=True)}
    tagged = {role: colours[role] for role in ROLES if role in colours}
    size = max(product.bands[0].raster.header.grid.resolution)
    is_8_bit = headers[0].dtype == "uint8"
    if (
        is_8_bit
        and len(spectral) == 4
        and size < COARSEST_AERIAL
        and spectral[0] == tagged.get("red", 0)
    ):
        return dict(zip(ROLES, spectral, strict=True)), "four 8-bit aerial bands, as NAIP's are"
    if set(RGB) <= set(tagged) and not (is_8_bit and len(spectral) > 3):
        return tagged, "the file's colour tags"
    if len(spectral) == 3 and is_8_bit:
        return dict(zip(RGB, spectral, strict=True)), "three unnamed 8-bit bands"
    if len(spectral) <= 4:
        pixels = sample_pixels([[tile.bands[place] for place in spectral] for tile in tiles])
        if order := visible_order(pixels):
            return dict(zip(order[0], spectral, strict=True)), order[1]
    elif not is_8_bit and len(spectral) in map(len, USUAL_STACKS):
        pixels = sample_pixels([[tile.bands[place] for place in spectral] for tile in tiles])
        if stack := stack_order(pixels):
            return dict(zip(stack, spectral, strict=True)), "the spectrum of the scene's plants"
    raise SceneError(
        f"{product.name} has {len(spectral)} bands without names, and its pixels do not show their "
        f"order. Name them, as in {EXAMPLE}" + (", or pass --sensor." if not sensor else ".")
    )
