"""The page of a change: a swipe between the dates, and a chart and tables of the transitions."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import shapely

from rsmap.analysis.change_map import UNCERTAIN, ChangeMap, totals_of
from rsmap.analysis.differences import CHANGE, NEAR_TIE, Verdict
from rsmap.core.grid import Box, Grid, Upright
from rsmap.core.legend import LandClass, Legend, legend_of
from rsmap.inference.overview import LONGEST_SIDE
from rsmap.labels.class_raster import ClassRaster
from rsmap.products.report import page
from rsmap.products.viewer import OWN_PIXELS, Layer, View, Viewer, map_url, photo_url, scenes_on
from rsmap.scene.vector_layers import transformer

OUTLINE = {1: LandClass(name="change", colour="#ff00ff")}


def change_report(changes: ChangeMap, legend: Legend, largest: Sequence[dict[str, Any]]) -> str:
    assert changes.frame
    upright = Upright.of(changes.grid.part(changes.frame))
    before, after, codes = upright.from_stored(_overview(changes, changes.frame))
    dates = {"before": changes.pair.first.mapped, "after": changes.pair.second.mapped}
    titles = {side: _title(mapped) for side, mapped in dates.items()}
    classes = legend_of(changes.classes)
    layers, views = [], []
    shape = codes[:: _step(codes.shape), :: _step(codes.shape)].shape
    scenes = [scenes_on(upright.grid, shape, _own(x, "report.html")) for x in dates.values()]
    if all(scenes):
        for side, scene in zip(dates, filter(None, scenes), strict=True):
            layers.append(
                Layer(f"scene-{side}", f"{side.title()}: {titles[side]}", photo_url(scene))
            )
        views.append(View("imagery", "Imagery", "scene-before", "scene-after"))
    for side, plane in zip(dates, (before, after), strict=True):
        url = map_url(plane.astype(np.uint8), classes)
        layers.append(Layer(side, f"{side.title()}: {titles[side]}", url))
    views.append(View("landcover", "Land cover", "before", "after"))
    # A PNG's palette has 255 colours. Rarer transitions share the last.
    common = dict(enumerate(list(legend.values())[:254], 1)) | {255: OUTLINE[1]}
    places = np.full(max(legend) + 1, 255, np.uint8)
    places[[0, *list(legend)[:254]]] = np.arange(len(common))
    layers.append(Layer("change", "Change", map_url(places[codes], common)))
    views.append(View("change", "Change", views[0].right, "change"))
    changed = (codes > UNCERTAIN).view(np.uint8)
    outline = cv2.dilate(changed, np.ones((3, 3), np.uint8)) - changed
    overlay = Layer("outline", "Outline the changes", map_url(outline, OUTLINE))
    return page(
        "change.html",
        viewer=Viewer(upright.grid, layers, views, overlay),
        titles=titles,
        changes=changes,
        legend=legend,
        totals=totals_of(changes.transitions),
        balance=_balance(changes),
        largest=[row | _place(row["geometry"], upright.grid) for row in largest],
        set_aside={
            verdict.name: sum(area for key, area in changes.hectares.items() if key[0] == verdict)
            for verdict in (Verdict.TIED, Verdict.SHIFTED, Verdict.SMALL)
        },
        thresholds=(CHANGE, NEAR_TIE),
    )


def _overview(changes: ChangeMap, frame: Box) -> np.ndarray:
    """Both maps and the codes of change. A cell that has any change shows it."""
    step = 1 if max(frame.shape) <= OWN_PIXELS else _step(frame.shape)
    planes = np.zeros((3, *(-(-side // step) for side in frame.shape)), np.uint16)
    for index, tile in changes.tiles.items():
        if (part := tile.clip(frame)).empty:
            continue
        judged, inside = changes.judged(index), part.shift(-frame.top, -frame.left)
        kept = np.s_[-inside.top % step :: step, -inside.left % step :: step]
        cells = Box(*(-(-edge // step) for edge in inside)).within(Box(0, 0, 0, 0))
        codes = changes.codes(index)[part.within(tile)]
        for plane, own in zip(planes, judged[:2], strict=False):
            plane[cells] = own[part.within(tile)][kept]
        np.maximum(planes[2][cells], codes[kept], out=planes[2][cells])
        rows, columns = np.nonzero(codes > UNCERTAIN)
        at = (rows + inside.top) // step, (columns + inside.left) // step
        np.maximum.at(planes[2], at, codes[rows, columns])
    return planes


def _step(shape: tuple[int, ...]) -> int:
    return -(-max(shape) // LONGEST_SIDE)


def _own(mapped: ClassRaster, ending: str) -> list[bytes]:
    """The content of another file of its result, if there is one on disk."""
    with suppress(OSError):
        return [Path(path).read_bytes()] if (path := mapped.beside(ending)) else []
    return []


def _title(mapped: ClassRaster) -> str:
    with suppress(IndexError, KeyError, TypeError, ValueError):
        about = json.loads(_own(mapped, "item.json")[0])["properties"]
        if about["rsmap:datetime_is"] == "acquisition":
            ends = (about.get(f"{end}_datetime") or about["datetime"] for end in ("start", "end"))
            return f"{mapped.stem} ({' to '.join(dict.fromkeys(end[:10] for end in ends))})"
    return mapped.stem


def _balance(changes: ChangeMap) -> list[tuple[LandClass, float, float, float]]:
    """Each class's hectares before on the shared ground, those lost and those gained."""
    had, lost, gained = (defaultdict[str, float](float) for _ in range(3))
    for row in changes.transitions:
        had[row.before] += row.area_ha * (row.status != "unmapped")
        if row.status == "changed":
            lost[row.before] += row.area_ha
            gained[row.after] += row.area_ha
    rows = [(land, had[land.name], lost[land.name], gained[land.name]) for land in changes.classes]
    return [row for row in rows if any(row[1:])]


def _place(wkb: bytes, grid: Grid) -> dict[str, Any]:
    """Its middle and size as shares of the viewer's map, and a point in it in degrees."""
    outline = shapely.transform(shapely.from_wkb(wkb), grid.to_pixels, interleaved=False)
    low, high = np.reshape(outline.bounds, (2, 2)) / (grid.width, grid.height)
    inside = grid.to_xy(*shapely.get_coordinates(outline.point_on_surface())[0])
    longitude, latitude = transformer("the map", grid.crs, 4326).transform(*inside)
    show = np.concatenate([(low + high) / 2, high - low]).round(6).tolist()
    return {"show": show, "degrees": f"{latitude:.5f}, {longitude:.5f}"}
