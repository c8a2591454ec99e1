"""One map from many: each pixel is a vote of its clear observations, weighted by confidence."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyproj
from affine import Affine

from rsmap.archive.record import Record
from rsmap.archive.unmapped import RANKS, REASONS, ranks_in
from rsmap.core.chips import Index
from rsmap.core.choices import NODATA
from rsmap.core.grid import Box, Grid
from rsmap.inference.job import simplify_metres
from rsmap.inference.label import Labels
from rsmap.inference.store import Store
from rsmap.inference.tiles import TiledMap, tile_indexes
from rsmap.scene.aoi import outline_on
from rsmap.scene.file_raster import FileRaster

EARTH_RADIUS = 6.371e6
SHARED_CRS_REACH = 1e6
"""Metres over which scenes of other CRSs are put in the commonest one."""
HEMISPHERE_REACH = 1e7
WARP_TOLERANCE = 0.05
"""Pixels."""


class Member(NamedTuple):
    record: Record
    landcover: str
    confidence: str
    unmapped: str | None = None


@dataclass(frozen=True)
class Voted:
    labels: Labels
    count: np.ndarray


class Mosaic(TiledMap):
    """Sums of whole numbers, with a tie going to the lowest code, so order cannot matter.

    The ground between scenes counts as outside the area of interest.
    """

    def __init__(self, members: Sequence[Member], simplify: float | None, store: Store) -> None:
        grids = [member.record.grid for member in members]
        base = common_grid(grids)
        boxes = [grid.footprint_in(base) for grid in grids]
        whole = Box.around(boxes)
        self._members: dict[Index, list[tuple[Member, Box]]] = defaultdict(list)
        for member, box in zip(members, boxes, strict=True):
            box = box.shift(-whole.top, -whole.left)
            for index in tile_indexes(box):
                self._members[index].append((member, box))
        self.min_area = max(member.record.min_area for member in members)
        self.has_thin_lines = any(member.record.has_thin_lines for member in members)
        grid, classes = base.part(whole), members[0].record.classes
        simplify = simplify_metres(simplify, grid)
        super().__init__(grid, self._members, classes, self.min_area, simplify, store)

    def covered(self, index: Index) -> Box:
        """The part of a tile that scenes reach."""
        return Box.around([box for _, box in self._members[index]]).clip(self.tiles[index])

    def layer(self, name: str, index: Index) -> np.ndarray:
        return self._voted(index).count if name == "count" else super().layer(name, index)

    def labels(self, index: Index) -> Labels:
        return self._voted(index).labels

    def _voted(self, index: Index) -> Voted:
        return self.stored("votes", index, lambda: self._vote(index))

    def _vote(self, index: Index) -> Voted:
        tile = self.tiles[index]
        count, ranks = np.zeros(tile.shape, np.uint16), np.zeros(tile.shape, np.uint8)
        dtype = np.min_scalar_type(100 * len(self._members[index]))
        votes: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(tile.shape, dtype))
        for member, box in self._members[index]:
            part = box.clip(tile)
            codes, confidence = (self._read(path, part) for path in member[1:3])
            at, weight = part.within(tile), confidence.clip(1, 100)
            for code in self.legend:
                if (own := codes == code).any():
                    votes[code][at] += weight * own
                    count[at] += own
            if not count[at].all():
                np.maximum(ranks[at], self._ranks(member, part), out=ranks[at])
        codes, most = REASONS[ranks], np.zeros(tile.shape, dtype)
        for code in sorted(votes):
            np.copyto(codes, code, where=votes[code] > most)
            np.maximum(most, votes[code], out=most)
        # Observations of another class count as no confidence in this one.
        confidence = np.ceil(most.astype(np.float32) / np.maximum(count, 1)).astype(np.uint8)
        return Voted(Labels(codes, confidence), count)

    def _ranks(self, member: Member, box: Box) -> np.ndarray:
        """Of the scene's reason to have no class, wherever it has none. 0 beyond the scene."""
        commonest = [*ranks_in(member.record.hectares), RANKS[NODATA]][0]
        ranks = (
            self._read(member.unmapped, box) if member.unmapped else np.zeros(box.shape, np.uint8)
        )
        ranks[ranks == 0] = commonest
        own = member.record.grid
        is_aligned = own.offset_in(self.grid) is not None
        return ranks if is_aligned else ranks * outline_on(own, self.grid).cover(box)

    def _read(self, path: str, box: Box) -> np.ndarray:
        grid, raster = self.grid.part(box), FileRaster(path, False, WARP_TOLERANCE)
        return raster.read([0], grid, grid.box)[0].astype(np.uint8, copy=False)


def common_grid(grids: Sequence[Grid]) -> Grid:
    """At the finest pixel: in the commonest CRS if that serves all, else in an equal-area one."""
    uses = Counter(grid.wkt for grid in grids)
    sizes = {grid: float(f"{grid.pixel_area**0.5:.2g}") for grid in grids}
    base = min(grids, key=lambda g: (-uses[g.wkt], g.wkt, sizes[g], tuple(g.transform)))
    finest = min(sizes.values())
    if len(uses) > 1:
        middles = np.array(sorted(map(_direction, grids)))
        if not base.crs.is_projected or _reach(middles, _direction(base)) > SHARED_CRS_REACH:
            return Grid(_equal_area(middles).to_wkt(), Affine.scale(finest, -finest), 1, 1)
    shrink = finest / sizes[base]
    return base if shrink > 0.95 else Grid(base.wkt, base.transform @ Affine.scale(shrink), 1, 1)


def _direction(grid: Grid) -> tuple[float, float, float]:
    """From the Earth's centre to a grid's."""
    longitude, latitude = np.radians(grid.to_degrees(grid.width / 2, grid.height / 2))
    return (
        np.cos(latitude) * np.cos(longitude),
        np.cos(latitude) * np.sin(longitude),
        np.sin(latitude),
    )


def _reach(directions: np.ndarray, centre: Sequence[float] | np.ndarray) -> float:
    """Metres to the farthest."""
    return EARTH_RADIUS * np.arccos((directions @ centre).min().clip(-1, 1))


def _equal_area(middles: np.ndarray) -> pyproj.CRS:
    x, y, z = centre = middles.sum(0) / max(float(np.linalg.norm(middles.sum(0))), 1e-9)
    if _reach(middles, centre) >= HEMISPHERE_REACH:
        return pyproj.CRS("EPSG:8857")  # Equal Earth
    longitude, latitude = np.degrees([np.arctan2(y, x), np.arcsin(z)]).round().tolist()
    return pyproj.CRS(proj="laea", lon_0=longitude, lat_0=latitude, datum="WGS84", units="m")
