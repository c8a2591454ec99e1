"""Tiny Sentinel-2 and Landsat products, laid out as their makers deliver them."""

from pathlib import Path

import numpy as np
from affine import Affine
from helpers import CORNER, counts, reflectance, write_raster

BANDS = ("B04", "B03", "B02", "B08")
JP2 = {"driver": "JP2OpenJPEG", "reversible": "yes", "quality": 100}
CLOUDY = np.zeros((300, 400), bool)
CLOUDY[60:120, 120:240] = True


def safe_product(truth, level, baseline):
    root = Path(f"S2B_MSIL{level}_20170601T102019_N{baseline.replace('.', '')}_R065_T32UNV.SAFE")
    granule = root / "GRANULE" / f"L{level}_T32UNV_A001234_20170601T102019"
    tile = "T32UNV_20170601T102019"
    images = granule / "IMG_DATA"
    shift = 1000 if baseline >= "04" else 0
    for name, band in zip(BANDS, counts(truth, 4) + shift, strict=True):
        if level == "1C":
            write_raster(images / f"{tile}_{name}.jp2", band, **JP2)
        else:
            write_raster(images / "R10m" / f"{tile}_{name}_10m.jp2", band, **JP2)
            write_raster(
                images / "R20m" / f"{tile}_{name}_20m.jp2",
                band[::2, ::2],
                transform=CORNER @ Affine.scale(2),
                **JP2,
            )
        write_raster(granule / "QI_DATA" / f"MSK_DETFOO_{name}.jp2", truth, **JP2)
    if level == "1C":
        flags = np.stack([CLOUDY, CLOUDY & False, CLOUDY & False])[:, ::6, ::6].astype("u1")
        write_raster(
            granule / "QI_DATA" / "MSK_CLASSI_B00.jp2",
            flags,
            transform=CORNER @ Affine.scale(6),
            **JP2,
        )
    else:
        classes = np.where(CLOUDY, 9, 4)[::2, ::2].astype("u1")
        write_raster(
            images / "R20m" / f"{tile}_SCL_20m.jp2",
            classes,
            transform=CORNER @ Affine.scale(2),
            **JP2,
        )
    kind, steps = (
        ("BOA", "BOA_QUANTIFICATION_VALUE") if level == "2A" else ("RADIO", "QUANTIFICATION_VALUE")
    )
    offsets = "".join(
        f'<{kind}_ADD_OFFSET band_id="{n}">-1000</{kind}_ADD_OFFSET>' for n in range(13)
    )
    (root / f"MTD_MSIL{level}.xml").write_text(
        '<n1:Product xmlns:n1="urn:psd">'
        "<PRODUCT_START_TIME>2017-06-01T10:20:19.027Z</PRODUCT_START_TIME>"
        f"<PROCESSING_BASELINE>{baseline}</PROCESSING_BASELINE><{steps}>10000</{steps}>"
        f"{offsets if shift else ''}</n1:Product>"
    )
    return root


def landsat_product(truth, craft, level):
    name = f"L{'C08' if craft == 8 else 'E07'}_{level}_195026_20200601_20200824_02_T1"
    numbers = (4, 3, 2, 5) if craft == 8 else (3, 2, 1, 4)
    values = (
        (reflectance(truth, 4) + 0.2) / 2.75e-5
        if level == "L2SP"
        else (reflectance(truth, 4) * 0.5 + 0.1) / 2e-5
    )
    for number, band in zip(numbers, np.rint(values).astype("u2"), strict=True):
        write_raster(f"{name}/{name}_{'SR_' * (level == 'L2SP')}B{number}.TIF", band, nodata=0)
    write_raster(f"{name}/{name}_{'ST_B10' if level == 'L2SP' else 'B8'}.TIF", truth.astype("u2"))
    write_raster(f"{name}/{name}_QA_PIXEL.TIF", np.where(CLOUDY, 23888, 21824).astype("u2"))
    rescaling = "".join(
        f"  REFLECTANCE_MULT_BAND_{n} = 2.0000E-05\n  REFLECTANCE_ADD_BAND_{n} = -0.100000\n"
        for n in range(1, 9)
    )
    Path(name, f"{name}_MTL.txt").write_text(
        f'PROCESSING_LEVEL = "{level}"\nSPACECRAFT_ID = "LANDSAT_{craft}"\n'
        "DATE_ACQUIRED = 2020-06-01\n"
        f'SCENE_CENTER_TIME = "10:15:59.1234560Z"\nSUN_ELEVATION = 30.0\n'
        f'PROCESSING_LEVEL = "L1TP"\n{rescaling}END\n'
    )
    return name
