"""Several dates to one map. Each is classified on its own grid, added to the sums of the map's
tiles, and forgotten, so neither memory nor temporary files grow with their number."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from rasterio.warp import reproject

from rsmap.core.chips import Index
from rsmap.core.choices import CLOUD, NODATA, OUTSIDE_AOI, SNOW, Progress
from rsmap.core.grid import Box, Grid
from rsmap.inference.composite_job import ALL_DATES, CompositeJob
from rsmap.inference.job import Job
from rsmap.inference.label import Labels
from rsmap.inference.observation import RANKS
from rsmap.inference.overview import Thumbnail, overview, overview_grid, thumbnail_of
from rsmap.inference.pipeline import BlockSummary, Graph, Pipeline, ignoring_inputs, in_turn
from rsmap.inference.scene_check import SceneCheck
from rsmap.inference.sums import Sums
from rsmap.inference.tally import Combined, Tally

if TYPE_CHECKING:
    from rsmap.inference.cluster import Cluster

MOST_UNSEEN = 0.01
WARP_TOLERANCE = 0.05
"""Pixels."""


class CompositeCheck(SceneCheck):
    notes: Sequence[str] = ()

    def warnings(self) -> list[str]:
        """Cloud that is masked on some dates is what a composite is for."""
        return [*self.notes, *SceneCheck(*self)._replace(cloud=0).warnings()]


class Composite(Pipeline):
    job: CompositeJob

    def __init__(self, job: CompositeJob) -> None:
        super().__init__(job)
        self._sums = Sums(job, self.tiles, self.store)
        self._done: list[BlockSummary] = []
        self._adding = threading.Lock()
        self._overview = overview_grid(self.grid, self.frame)
        self._colours = Tally.empty(3, self._overview.box.shape, len(job.dates))

    def layer(self, name: str, index: Index) -> np.ndarray:
        """Also `count`."""
        if name == "probabilities":
            return self.job.compositor.probabilities(self._in_aoi(index))
        return self._combined(index).dates if name == "count" else super().layer(name, index)

    def labels(self, index: Index) -> Labels:
        return self._combined(index).labels

    def clear_shares(self) -> np.ndarray:
        """Over the overview, the per cent of the dates that count."""
        return np.ceil(self._colours.dates * (100 / len(self.job.dates))).astype(np.uint8)

    def blocks_under(self, box: Box) -> list[Index]:
        return [ALL_DATES]

    def compute(
        self,
        graph: Graph,
        progress: Progress | None,
        cluster: Cluster | None,
        pool: ThreadPoolExecutor | None,
    ) -> dict[Any, Any]:
        self._add_dates(progress, cluster, pool)  # here and not in a task, for Ctrl-C to stop it
        return super().compute(graph, None, cluster, pool)

    def _sum_up_block(self, cluster: Cluster | None, block: Index) -> BlockSummary:
        self._add_dates(None, cluster, None)
        colours = self._colours.sums // np.maximum(self._colours.dates, 1)
        image = Thumbnail(self._overview.box, colours.astype(np.uint8))
        return BlockSummary.of(self._done)._replace(thumbnail=image)

    def _label_on(self, cluster: Cluster, index: Index) -> None:
        """Its sums are larger than the work of labelling them."""

    def _checked(self, check: SceneCheck, hectares: np.ndarray) -> SceneCheck:
        whole = CompositeCheck(*check)
        whole.notes = [*self.job.warnings]
        unseen = hectares[[CLOUD, SNOW]].sum() / max(hectares.sum() - hectares[OUTSIDE_AOI], 1e-9)
        if unseen > MOST_UNSEEN:
            whole.notes.append(
                f"{unseen:.0%} of the ground is under cloud or snow on every date, and is left "
                "unlabelled. Give more dates."
            )
        return whole

    def _add_dates(
        self, progress: Progress | None, cluster: Cluster | None, pool: ThreadPoolExecutor | None
    ) -> None:
        chips = [sum(date.chip_counts.values()) for date in self.job.dates]

        def report(stage: str, done: int, _total: int) -> None:
            if progress:
                progress(stage, sum(chips[: len(self._done)]) + done, sum(chips))

        with self._adding:
            for date in self.job.dates[len(self._done) :]:
                self._done.append(self._add_date(date, report, cluster, pool))

    def _add_date(
        self, job: Job, progress: Progress, cluster: Cluster | None, pool: ThreadPoolExecutor | None
    ) -> BlockSummary:
        date, reach = Pipeline(job), job.grid.footprint_in(self.grid)
        graph, adds = date.label_graph(cluster), []
        for index in self.tiles_under(reach):
            part = reach.clip(self.tiles[index])
            if not (box := self.grid.part(part).footprint_in(job.grid).clip(job.grid.box)).empty:
                add = partial(in_turn, partial(self._add_tile, date, part, box), index)
                adds.append(date.key("add", index))
                graph[adds[-1]] = (ignoring_inputs, add, *date.needed_to_observe(box))
        try:
            results = date.compute(graph, progress, cluster, pool)
        finally:
            date.store.close()
        blocks = [results[date.key("scores", block)] for block in job.plan.blocks]
        image = overview(job.frame, (block.thumbnail for block in blocks), 3)
        image = _warped(image, overview_grid(job.grid, job.frame), self._overview)
        ranks = overview(self.frame, map(results.get, adds), 1)[0]
        self._colours.add(np.s_[:, :], ranks, list(image))
        return BlockSummary.of(blocks)

    def _add_tile(self, date: Pipeline, part: Box, box: Box, index: Index) -> Thumbnail:
        """`part` of the tile is within `box` of the date. Returns the date's ranks."""
        observation = _warped(date.observed(box), date.grid.part(box), self.grid.part(part))
        tally = Tally(*map(np.copy, self._sums.of(index)))
        ranks = self.job.compositor.add(tally, part.within(self.tiles[index]), observation)
        self._sums.keep(index, tally, len(self._done))
        return thumbnail_of([ranks], part, self.frame)

    def _combined(self, index: Index) -> Combined:
        return self.stored(
            "labels", index, lambda: self.job.compositor.combined(self._in_aoi(index))
        )

    def _in_aoi(self, index: Index) -> Tally:
        """Ground in the area of interest that no date reaches is nodata."""
        tally, aoi = self._sums.of(index), self.job.aoi
        if aoi is None:
            return tally
        return tally._replace(ranks=tally.ranks.clip(RANKS[NODATA]) * aoi.cover(self.tiles[index]))


def pipeline_for(job: Job) -> Pipeline:
    return Composite(job) if isinstance(job, CompositeJob) else Pipeline(job)


def _warped(planes: np.ndarray, own: Grid, onto: Grid) -> np.ndarray:
    """By nearest neighbour, with 0 beyond them."""
    if own.offset_in(onto) == (0, 0) and own.box == onto.box:
        return planes
    warped = np.zeros((len(planes), *onto.box.shape), np.uint8)
    grids = {"src_transform": own.transform, "dst_transform": onto.transform}
    reproject(planes, warped, src_crs=own.wkt, dst_crs=onto.wkt, tolerance=WARP_TOLERANCE, **grids)
    return warped
