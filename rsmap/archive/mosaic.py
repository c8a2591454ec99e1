"""One map from a batch's results. Where they overlap, it is a composite of their dates."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rsmap.archive.destination import Ticket, destination_of
from rsmap.archive.record import Record
from rsmap.archive.unmapped import ranks_in
from rsmap.core.chips import Index
from rsmap.core.choices import NODATA
from rsmap.core.class_groups import Grouping
from rsmap.core.common_grid import fixed_grid_around, grid_around
from rsmap.core.grid import Box, Grid
from rsmap.core.legend import legend_of
from rsmap.inference.composite import WARP_TOLERANCE
from rsmap.inference.job import simplify_metres
from rsmap.inference.label import Labels
from rsmap.inference.observation import CLEAR, RANKS
from rsmap.inference.store import Store
from rsmap.inference.tally import Combined, Compositor
from rsmap.inference.tiles import TiledMap, last_tile, tile_box, tile_indexes
from rsmap.scene.aoi import outline_on
from rsmap.scene.file_raster import FileRaster, close_files

if TYPE_CHECKING:
    from rsmap.inference.cluster import Cluster

SHEET_TILES = 16


class Member(NamedTuple):
    record: Record
    landcover: str
    confidence: str
    unmapped: str | None = None
    observed: str | None = None
    """An edited map has none, nor has one from an earlier rsmap."""
    version: str = ""
    """Changes whenever those files do."""


class Mosaic(TiledMap):
    """The ground between scenes counts as outside the area of interest.

    One of several sheets is a `frame` in a fixed grid, so its tiles stay put as scenes are added.
    """

    def __init__(self, members: Sequence[Member], simplify: float | None, store: Store) -> None:
        grid = grid_around([member.record.grid for member in members])
        classes = members[0].record.classes
        self.groups = groups = max(member.record.groups for member in members)
        names, places = zip(*groups, strict=True) if groups else ([c.name for c in classes], None)
        self.min_area = max(member.record.min_area for member in members)
        self.has_thin_lines = any(member.record.has_thin_lines for member in members)
        super().__init__(grid, (), classes, self.min_area, simplify_metres(simplify, grid), store)
        self.has_sheets = max(last_tile(grid.box)) >= SHEET_TILES
        if self.has_sheets:
            self.grid = fixed_grid_around(grid)
            self.frame = grid.footprint_in(self.grid)
            self.tolerance = float(f"{self.tolerance:.2g}")  # the middle pixel's size would move it
        self.members: dict[Index, list[tuple[Member, Box]]] = defaultdict(list)
        for member in members:
            box = member.record.grid.footprint_in(self.grid).clip(self.frame)
            own = member if member.record.groups == groups else member._replace(observed=None)
            for index in tile_indexes(box):
                self.members[index].append((own, box))
        self.tiles = {index: tile_box(index, self.grid.box) for index in sorted(self.members)}
        self._combiner = Combiner(self.grid, Compositor(names, Grouping(classes, places)))

    def covered(self, index: Index) -> Box:
        """The part of a tile that scenes reach."""
        return Box.around([box for _, box in self.members[index]]).clip(self.tiles[index])

    def layer(self, name: str, index: Index) -> np.ndarray:
        return self._combined(index).dates if name == "count" else super().layer(name, index)

    def labels(self, index: Index) -> Labels:
        return self._combined(index).labels

    def label_on(self, cluster: Cluster, ticket: Ticket, index: Index) -> None:
        """Nothing is done if the worker cannot see the results."""
        task = self._combiner, self.tiles[index], self.members[index]
        if combined := cluster.run(_combine_on_worker, ticket, *task):
            self.stored("labels", index, lambda: combined)

    def _combined(self, index: Index) -> Combined:
        combine = partial(self._combiner.combine, self.tiles[index], self.members[index])
        return self.stored("labels", index, combine)


def _combine_on_worker(
    ticket: Ticket, combiner: Combiner, tile: Box, members: Sequence[tuple[Member, Box]]
) -> Combined | None:
    try:
        return combiner.combine(tile, members) if destination_of(ticket) else None
    finally:
        close_files()


class Combiner:
    """Makes any box of a mosaic from the results that reach it."""

    def __init__(self, grid: Grid, compositor: Compositor) -> None:
        self.grid, self._compositor = grid, compositor

    def combine(self, tile: Box, members: Sequence[tuple[Member, Box]]) -> Combined:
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
        for place, code in enumerate(legend_of(self._compositor.grouping.classes)):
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
        if own.offset_in(grid := self.grid.part(box)) is not None:
            return ranks
        return ranks * outline_on(own, grid).cover(grid.box)

    def _read(self, path: str, box: Box, bands: int = 1) -> np.ndarray:
        grid, raster = self.grid.part(box), FileRaster(path, False, WARP_TOLERANCE)
        return raster.read(range(bands), grid, grid.box).astype(np.uint8, copy=False)
