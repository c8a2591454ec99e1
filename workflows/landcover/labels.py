"""Make the labels of a folder of imagery from its teachers' output: `python labels.py FOLDER`.

Three models vote on each pixel. Dynamic World knows the world's land covers, but rounds edges off
and loses small fields. A classifier of single spectra, fitted to Dynamic World's own labels, puts
those back. In Europe the `sentinel2` weights add what EuroSAT's labels say of land use.
"""

import sys
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

import cv2
import numpy as np
import torch
from folder import CODES, Row, read_reflectance, read_rows, teachers_path, write_bands
from scipy.special import expit
from torch import nn

from rsmap.core.choices import CELL, CHIP
from rsmap.core.scaling import grey_levels
from rsmap.models.weights.registry import find_weights
from rsmap.runtime import Network
from rsmap.training.segmentation.imagery import BANDS, HAZE

CLOUD, SHADOW = 9, 10
LAND_USE = {
    "annual_crop": {"crops": 1, "trees": 0.6, "bare": 0.1},
    "forest": {"trees": 1, "grass": 0.6, "crops": 0.2, "flooded_vegetation": 0.2},
    "herbaceous_vegetation": {
        "trees": 0.2,
        "grass": 0.7,
        "shrub": 1,
        "bare": 0.7,
        "flooded_vegetation": 0.7,
    },
    "highway": dict.fromkeys(CODES, 0.3) | {"built": 1},
    "industrial": {"built": 1, "bare": 0.3},
    "pasture": {"grass": 1, "trees": 0.6, "flooded_vegetation": 0.3},
    "permanent_crop": {"crops": 1, "trees": 0.3, "shrub": 0.2},
    "residential": {"built": 1},
    "river": dict.fromkeys(CODES, 0.3) | {"water": 1},
    "sea_lake": {"water": 1, "flooded_vegetation": 0.3},
}
"""How well each cover fits each of EuroSAT's land uses. Farms have woods, and forests meadows."""
LAND_USE_FLOOR, LAND_USE_VOTE = 0.15, 0.7
SPECTRA_FLOOR, SPECTRA_VOTE = 0.02, 1.1
BUILT_FLOOR = 0.3
"""Gardens are built land, and a shore's mixed pixels only look like it. So a spectrum counts less
against `built` than against other classes, and little more for it than for the best of those."""
SHARPNESS = 1.3
"""Dynamic World's probabilities stop at about 0.8, however plain the ground."""
MEADOW_SWIR, MEADOW_CONTRAST = 0.168, 1.2
"""In Europe nine tenths of trees are darker than this, and nine tenths of green grass brighter."""
PATCH, PATCH_SPACING = 64, 80
FITTED_PIXELS = 1_500_000


def teachers(folder: Path, row: Row) -> np.ndarray:
    return np.load(teachers_path(folder, row)) / np.float32(255)


def allowed_classes(row: Row) -> np.ndarray:
    """`classes` lists those that an image may have, or with a minus those that it has not."""
    names = row.get("classes", "").split()
    allowed = np.full(len(CODES), all(name.startswith("-") for name in names))
    for name in names:
        allowed[CODES[name.lstrip("-")]] = not name.startswith("-")
    return allowed[:, None, None]


def sky(found: np.ndarray, row: Row) -> tuple[np.ndarray, np.ndarray]:
    """Where ground is surely seen, and where surely not. The cloud network takes white roofs for
    cloud and lakes for shadow, so it is not asked about an image whose `sky` is `clear`."""
    if row.get("sky") in ("clear", "overcast"):
        hidden = np.full(found.shape[1:], row["sky"] == "overcast")
        return ~hidden, hidden
    is_water = found[CODES["water"]] > 0.55
    shadow = found[SHADOW] * ~is_water
    doubtful = cv2.dilate(((found[CLOUD] > 0.25) | (shadow > 0.3)).view(np.uint8), np.ones((5, 5)))
    return doubtful == 0, (found[CLOUD] > 0.6) | (shadow > 0.8)


def features(reflectance: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.log1p(50 * reflectance.clip(0)) - 2)


def fit_spectra(folder: Path, rows: list[Row]) -> nn.Module:
    """Its classes are evened out, so that it says how a spectrum fits and not what is common."""
    rng, spectra, labels = np.random.default_rng(0), [], []
    for row in rows:
        reflectance, valid = read_reflectance(folder, row)
        found = teachers(folder, row)
        usable = valid & sky(found, row)[0] & (found[:CLOUD].max(0) > 0.45)
        # Large images are not many times as varied as small ones.
        chosen = usable & (rng.random(usable.shape) < 4 / usable.size**0.5)
        spectra.append(reflectance[chosen])
        labels.append((found[:CLOUD] * allowed_classes(row)).argmax(0)[chosen])
    inputs, targets = features(np.concatenate(spectra)), torch.from_numpy(np.concatenate(labels))
    odds = (torch.bincount(targets, minlength=len(CODES)) + 1.0)[targets] ** -0.7
    torch.manual_seed(0)
    layers = nn.Linear(inputs.shape[1], 48), nn.ReLU(), nn.Linear(48, 32), nn.ReLU()
    network = nn.Sequential(nn.BatchNorm1d(inputs.shape[1]), *layers, nn.Linear(32, len(CODES)))
    batches = torch.multinomial(odds, FITTED_PIXELS, replacement=True).split(512)
    optimiser = torch.optim.AdamW(network.parameters())
    rates = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=len(batches))
    for batch in batches:
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(inputs[batch]), targets[batch]).backward()
        optimiser.step()
        rates.step()
    return network.eval().requires_grad_(False)


def land_uses(folder: Path, rows: list[Row]) -> Iterator[tuple[str, np.ndarray]]:
    """For each image, how well each class fits each of its cells."""
    weights = find_weights("sentinel2", None)
    backend, names = Network(weights).load(), weights.info.class_names
    fits = np.array([[LAND_USE[name].get(cover, 0) for cover in CODES] for name in names])

    def fitting(chips: list[np.ndarray]) -> np.ndarray:
        return backend.score(np.stack(chips))[..., : len(names)] @ fits

    levels = {
        row["file"]: grey_levels(
            read_reflectance(folder, row)[0].transpose(2, 0, 1)[:3], weights.info.scaling
        )
        for row in rows
    }
    corners = [(top, left) for top in (0, 1, 2) for left in (0, 1, 2)]
    small = [file for file, image in levels.items() if image.shape[1:] == (PATCH, PATCH)]
    groups, sheets = list(batched(small, len(corners), strict=False)), []  # nine to a chip
    for files in groups:
        chip = np.zeros((3, 3 * PATCH_SPACING, 3 * PATCH_SPACING), np.uint8)
        squares = chip.reshape(3, 3, PATCH_SPACING, 3, PATCH_SPACING)
        for file, (top, left) in zip(files, corners, strict=False):
            squares[:, top, :, left] = np.pad(levels.pop(file), [(0, 0), (8, 8), (8, 8)], "reflect")
        sheets.append(chip[:, 8:-8, 8:-8])
    for files, cells in zip(groups, fitting(sheets) if sheets else (), strict=True):
        for file, corner in zip(files, np.array(corners) * PATCH_SPACING // CELL, strict=False):
            yield file, cells[corner[0] :, corner[1] :][: PATCH // CELL, : PATCH // CELL]
    for file, image in levels.items():
        down, across = (-(-length // CHIP) for length in image.shape[1:])
        margins = (0, 0), (0, -image.shape[1] % CHIP), (0, -image.shape[2] % CHIP)
        chips = np.pad(image, margins, "symmetric").reshape(3, down, CHIP, across, CHIP)
        cells = fitting(list(chips.transpose(1, 3, 0, 2, 4).reshape(-1, 3, CHIP, CHIP)))
        cells = np.vstack([np.hstack(list(row)) for row in np.split(cells, down)])
        yield file, cells[: -(-image.shape[1] // CELL), : -(-image.shape[2] // CELL)]


def meadows(reflectance: np.ndarray, is_tree: np.ndarray) -> np.ndarray:
    """How surely each pixel is grass, where Dynamic World says trees. A canopy shades itself, so
    green ground that is bright in short-wave infrared, and brighter than the woods, has none."""
    red, nir, swir = (reflectance[..., BANDS.index(band)] for band in ("red", "nir", "swir16"))
    red, nir = (x - HAZE[BANDS.index(band)] for x, band in ((red, "red"), (nir, "nir")))
    woods = np.percentile(swir[is_tree], 35) if is_tree.any() else 0
    brightness = swir - max(MEADOW_SWIR, MEADOW_CONTRAST * woods)
    return expit(brightness / 0.007) * expit(((nir - red) / (nir + red).clip(0.01) - 0.58) / 0.03)


def label(folder: Path, row: Row, spectra: nn.Module, land_use: np.ndarray | None) -> np.ndarray:
    reflectance, valid = read_reflectance(folder, row)
    found = teachers(folder, row)
    own = spectra(features(reflectance).flatten(0, 1)).softmax(1).T.reshape(-1, *valid.shape)
    fits, built = own.numpy() + SPECTRA_FLOOR, CODES["built"]
    fits[built] = (
        np.minimum(fits[built], 1.5 * np.delete(fits, built, 0).max(0)) + BUILT_FLOOR * found[built]
    )
    odds = (found[:CLOUD] + 0.002) * fits**SPECTRA_VOTE
    if land_use is not None:
        votes = ((land_use + LAND_USE_FLOOR) ** LAND_USE_VOTE).astype(np.float32)
        odds *= np.stack([cv2.resize(x, valid.shape[::-1]) for x in votes.transpose(2, 0, 1)])
    odds = odds**SHARPNESS * allowed_classes(row)
    seen, hidden = sky(found, row)
    trees, grass = odds[CODES["trees"]], odds[CODES["grass"]]
    moved = trees * meadows(reflectance, seen & valid & (odds.argmax(0) == CODES["trees"]))
    trees -= moved
    grass += moved
    return np.concatenate([odds / odds.sum(0) * seen, [hidden]]) * valid


def main(folder: Path) -> None:
    rows = [row for row in read_rows(folder) if row["labelled"] != "yes"]
    spectra = fit_spectra(folder, rows)
    land_use = dict(land_uses(folder, [row for row in rows if row.get("europe") == "yes"]))
    for row in rows:
        shares = label(folder, row, spectra, land_use.get(row["file"]))
        write_bands(folder / "labels" / row["file"], np.rint(255 * shares).astype(np.uint8))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
