"""One map from a batch's results. Where they overlap, it is a composite of their dates."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rsmap.archive.record import Record
from rsmap.archive.unmapped import ranks_in
from rsmap.core.chips import Index
from rsmap.core.choices import NODATA
from rsmap.core.class_groups import Grouping
from rsmap.core.common_grid import grid_around
from rsmap.core.grid import Box
from rsmap.inference.composite import WARP_TOLERANCE
from rsmap.inference.job import simplify_metres
from rsmap.inference.label import Labels
from rsmap.inference.observation import CLEAR, RANKS
from rsmap.inference.store import Store
from rsmap.inference.tally import Combined, Compositor
from rsmap.inference.tiles import TiledMap, tile_indexes
from rsmap.scene.aoi import outline_on
from rsmap.scene.file_raster import FileRaster


class Member(NamedTuple):
    record: Record
    landcover: str
    confidence: str
    unmapped: str | None = None
    observed: str | None = None
    """An edited map has none, nor has one from an earlier rsmap."""


class Mosaic(TiledMap):
    """The ground between scenes counts as outside the area of interest."""

    def __init__(self, members: Sequence[Member], simplify: float | None, store: Store) -> None:
        grid = grid_around([member.record.grid for member in members])
        classes = members[0].record.classes
        groups = max(member.record.groups for member in members)
        names, places = zip(*groups, strict=True) if groups else ([c.name for c in classes], None)
        self._compositor = Compositor(names, Grouping(classes, places))
        self._members: dict[Index, list[tuple[Member, Box]]] = defaultdict(list)
        for member in members:
            box = member.record.grid.footprint_in(grid).clip(grid.box)
            own = member if member.record.groups == groups else member._replace(observed=None)
            for index in tile_indexes(box):
                self._members[index].append((own, box))
        self.min_area = max(member.record.min_area for member in members)
        self.has_thin_lines = any(member.record.has_thin_lines for member in members)
        simplify = simplify_metres(simplify, grid)
        super().__init__(grid, self._members, classes, self.min_area, simplify, store)

    def covered(self, index: Index) -> Box:
        """The part of a tile that scenes reach."""
        return Box.around([box for _, box in self._members[index]]).clip(self.tiles[index])

    def layer(self, name: str, index: Index) -> np.ndarray:
        return self._combined(index).dates if name == "count" else super().layer(name, index)

    def labels(self, index: Index) -> Labels:
        return self._combined(index).labels

    def _combined(self, index: Index) -> Combined:
        return self.stored("labels", index, lambda: self._combine(index))

    def _combine(self, index: Index) -> Combined:
        tile, members = self.tiles[index], self._members[index]
        parts, depth = [box.clip(tile) for _, box in members], np.zeros(tile.shape, np.uint32)
        for part in parts:
            depth[part.within(tile)] += 1
        tally = self._compositor.empty(tile.shape, int(depth.max()))
        for (member, _), part in zip(members, parts, strict=True):
            if member.observed and depth[part.within(tile)].max() > 1:
                observation = self._read(member.observed, part, self._compositor.classes + 1)
            else:
                observation = self._from_map(member, part)
            self._compositor.add(tally, part.within(tile), observation)
        return self._compositor.combined(tally)

    def _from_map(self, member: Member, box: Box) -> np.ndarray:
        """An observation in which each pixel's class has its confidence, and the others none."""
        [codes], [confidence] = (self._read(path, box) for path in member[1:3])
        planes = np.zeros((self._compositor.classes + 1, *box.shape), np.uint8)
        places, confidence = self._compositor.grouping.places, confidence.clip(1, 100)
        for place, code in enumerate(self.legend):
            if (own := codes == code).any():
                np.multiply(confidence, own, out=planes[places.index(place) if places else place])
                planes[-1] |= own * np.uint8(CLEAR)
        if not planes[-1].all():
            np.maximum(planes[-1], self._ranks(member, box), out=planes[-1])
        return planes

    def _ranks(self, member: Member, box: Box) -> np.ndarray:
        """Of the scene's reason to have no class, wherever it has none. 0 beyond the scene."""
        commonest = [*ranks_in(member.record.hectares), RANKS[NODATA]][0]
        ranks = (
            self._read(member.unmapped, box)[0]
            if member.unmapped
            else np.zeros(box.shape, np.uint8)
        )
        ranks[ranks == 0] = commonest
        own = member.record.grid
        is_aligned = own.offset_in(self.grid) is not None
        return ranks if is_aligned else ranks * outline_on(own, self.grid).cover(box)

    def _read(self, path: str, box: Box, bands: int = 1) -> np.ndarray:
        grid, raster = self.grid.part(box), FileRaster(path, False, WARP_TOLERANCE)
        return raster.read(range(bands), grid, grid.box).astype(np.uint8, copy=False)
