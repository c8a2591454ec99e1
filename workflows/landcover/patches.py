"""Add patches whose labels need no teacher: `python patches.py FOLDER EUROSAT SNOW_SPECTRA`.

EUROSAT is the training split of EuroSAT RGB. SNOW_SPECTRA holds the tables of labelled Sentinel-2
spectra of Aberle and others; patches are painted with them, since images of snow are scarce.
Salt marsh is painted too, from the grass that `labels.py` has found, so run that first.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import pandas
from folder import CODES, read_bands, read_rows, write_bands
from PIL import Image

from rsmap.training.shapes import ribbon_path, smooth_noise

EUROSAT = {
    "AnnualCrop": "crops",
    "Forest": "trees",
    "Industrial": "built",
    "Pasture": "grass",
    "PermanentCrop": "crops",
    "Residential": "built",
    "SeaLake": "water",
}
"""Its other classes are not one land cover."""
PER_CLASS, EUROSAT_WHITE = 700, 2750
SURFACES = {1: "snow_ice", 2: "snow_ice", 3: "snow_ice", 4: "bare", 5: "water"}
"""Snow, snow in shadow, ice, rock and water."""
TABLES = {"L1C": "Sentinel-2_TOA_training_data.csv", "L2A": "Sentinel-2_SR_training_data.csv"}
COLUMNS = ["B2", "B3", "B4", "B5", "B6", "B7", "B8", "B11", "B12"]
PAINTED_SIDE, PER_DATE = 128, 8
MUD = np.array(
    [[300, 420, 360, 330, 200, 190, 160, 40, 30], [600, 800, 850, 900, 700, 720, 650, 200, 120]]
)
"""Level-2A spectra of the water between a marsh's stems, from dark to silty."""
MARSHES = 300

Patch = tuple[dict[str, object], np.ndarray, np.ndarray]
"""Its row of the index, its bands and each pixel's class."""


def eurosat(folder: Path) -> Iterator[Patch]:
    for name, cover in EUROSAT.items():
        for path in sorted((folder / name).iterdir())[:PER_CLASS]:
            bands = np.asarray(Image.open(path)).transpose(2, 0, 1)[::-1] / 255 * EUROSAT_WHITE
            row = {"file": f"eurosat_{path.stem}.tif", "level": "L1C", "weight": 0.5}
            yield row, bands, np.full(bands.shape[1:], CODES[cover])


def painted(folder: Path) -> Iterator[Patch]:
    rng, shape = np.random.default_rng(0), (PAINTED_SIDE, PAINTED_SIDE)

    def rough(size: float) -> np.ndarray:
        return np.sum([smooth_noise(rng, shape, size / 2**k) * 0.6**k for k in range(5)], axis=0)

    for level, name in TABLES.items():
        table = pandas.read_csv(folder / name).dropna(subset=COLUMNS)
        for (site, date), seen in table.groupby(["site_name", "image_date"]):
            for number in range(PER_DATE):
                chosen = seen.sample(6, replace=True, random_state=rng)
                fields = np.array([rough(rng.uniform(25, 70)) for _ in chosen.index])
                shares = np.exp(rng.uniform(2, 6) * (fields - fields.max(0)))
                bands = np.einsum("sb,sij->bij", chosen[COLUMNS], shares / shares.sum(0))
                bands *= 10000 * np.exp(rng.uniform(0.01, 0.12) * rough(20))
                codes = np.array([CODES[SURFACES[surface]] for surface in chosen["class"]])
                file = f"painted_{site}_{date}_{level}_{number}.tif"
                row = {"file": file, "level": level, "place": site, "weight": 0.5}
                yield row, bands, codes[fields.argmax(0)]


def marshes(folder: Path) -> Iterator[Patch]:
    """Herbs that stand in muddy water mix the two spectra, and creeks run through them."""
    rng, made = np.random.default_rng(0), 0
    for row in read_rows(folder):
        if row["level"] != "L2A" or row["labelled"] == "yes" or made == MARSHES:
            continue
        found = read_bands(folder / "labels" / row["file"]).argmax(0)
        is_herb = np.isin(found, [CODES["grass"], CODES["shrub"], CODES["flooded_vegetation"]])
        if is_herb.mean() < 0.6 or max(found.shape) > PAINTED_SIDE:
            continue
        herbs = read_bands(folder / "images" / row["file"]).astype(float)
        usual = np.median(herbs[:, is_herb], axis=1)[:, None, None]
        herbs = usual + 0.5 * (herbs - usual) * is_herb
        herbs[-2:] *= rng.uniform(0.55, 0.9)  # wet ground is dark in short-wave infrared
        cover = rng.uniform(0.3, 0.65) + 0.06 * smooth_noise(rng, found.shape, rng.uniform(5, 25))
        creeks = np.zeros(found.shape, np.uint8)
        for _ in range(rng.integers(4)):
            path, width = ribbon_path(rng, len(found), 1, 5)
            cv2.polylines(creeks, [path], False, (1,), width)
        cover *= 1 - cv2.GaussianBlur(creeks.astype(float), (0, 0), 0.7)
        water = (MUD[0] + rng.random() * (MUD[1] - MUD[0]))[:, None, None]
        codes = np.where(creeks, CODES["water"], CODES["flooded_vegetation"])
        made += 1
        own = {"file": f"marsh_{made}.tif", "level": "L2A", "place": row["place"]}
        yield own, water + cover * (herbs - water), codes


def main(folder: Path, eurosat_folder: Path, spectra_folder: Path) -> None:
    rows: dict[object, object] = {row["file"]: row for row in read_rows(folder)}
    for row, bands, codes in (*eurosat(eurosat_folder), *painted(spectra_folder), *marshes(folder)):
        write_bands(
            folder / "images" / str(row["file"]), bands.round().clip(1, 30000).astype(np.uint16)
        )
        is_class = codes == np.arange(len(CODES) + 1)[:, None, None]
        write_bands(folder / "labels" / str(row["file"]), is_class * np.uint8(255))
        rows[row["file"]] = row | {"labelled": "yes"}
    pandas.DataFrame(rows.values()).to_csv(folder / "index.csv", index=False)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]))
