"""What a file that GDAL has opened says of its bands, for scenes and training images alike."""

import re
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp

from rsmap.core.choices import RGB
from rsmap.scene.raster import BandHeader, Calibration, number_in
from rsmap.scene.sensors import sentinel2_calibration

PALETTE_BANDS = tuple(BandHeader("uint8", colour=colour) for colour in RGB)


def band_headers(file: Any) -> tuple[BandHeader, ...]:
    tags = file.tags()
    return tuple(_band_header(file, index, tags) for index in range(file.count))


def _band_header(file: Any, index: int, file_tags: dict[str, str]) -> BandHeader:
    own = file.tags(index + 1)
    tags = file_tags | own
    declared = Calibration(file.scales[index], file.offsets[index])
    name = tags.get("BANDNAME") or file.descriptions[index] or ""
    if file.driver == "ENVI":
        # GDAL adds the wavelength to the band's name.
        name = re.sub(r"(^| \()[\d.]+ ?[A-Za-z]*\)?$", "", name) if "wavelength" in own else name
        steps = number_in(file.tags(ns="ENVI").get("reflectance_scale_factor"))
        declared = Calibration(1 / steps) if steps and declared == (1, 0) else declared
    return BandHeader(
        dtype=file.dtypes[index],
        name=name,
        colour=file.colorinterp[index].name,
        nodata=file.nodatavals[index],
        calibration=declared if declared != (1, 0) else sentinel2_calibration(tags),
        wavelength=number_in(own.get("wavelength")),
        states_offset="BOA_ADD_OFFSET" in tags or "RADIO_ADD_OFFSET" in tags,
    )


def read_palette(file: Any) -> np.ndarray | None:
    if file.colorinterp != (ColorInterp.palette,):
        return None
    palette = np.zeros((4, 1 << 16), np.uint8)
    for value, colour in file.colormap(1).items():
        palette[:, value] = colour
    if file.nodata is not None:
        palette[3, int(file.nodata)] = 0
    return palette
