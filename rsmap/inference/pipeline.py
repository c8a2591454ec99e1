"""The Dask graph: score blocks of chips, label tiles, sieve them, and trace their polygons.

Every task keeps its value in the store and fetches its inputs from there, so memory does not
grow with the scene, and a second computation repeats nothing. Tiles are fixed, so nothing after
the scores can depend on the size of a block.
"""

import logging
import threading
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import dask.local
import numpy as np

from rsmap.core.chips import Index
from rsmap.core.choices import NO_PROBABILITY, Progress
from rsmap.core.grid import Box
from rsmap.core.options import Options
from rsmap.core.threads import submitting
from rsmap.inference.block_cache import kept_block
from rsmap.inference.excerpt import SIEVE_MARGIN, Trace, measure_on, trace_on
from rsmap.inference.job import Job
from rsmap.inference.label import Labels, is_class, label_tile, tile_observation, tile_probabilities
from rsmap.inference.observation import ranks_of, shadow_reach
from rsmap.inference.overview import Thumbnail, overview
from rsmap.inference.scene_check import SceneCheck
from rsmap.inference.score import ScoredBlock, score_block
from rsmap.inference.store import Store
from rsmap.inference.tiles import Measured, TiledMap, tile_indexes
from rsmap.runtime.devices import visible_gpus
from rsmap.scene.file_raster import close_files

if TYPE_CHECKING:
    from rsmap.inference.cluster import Cluster

log = logging.getLogger(__name__)

WORTH_A_CLUSTER = 2000
"""Chips that one GPU maps in about the time that it takes to start a worker on each."""

Graph = dict[tuple[str, int, int], tuple[Any, ...]]

# A cluster needs many threads that wait for it. They must not all hold a tile at once.
_local_work = threading.Semaphore(Options().threads)
# Nor must scenes that are mapped together each hold as many blocks as there are cores.
_scoring = threading.Semaphore(Options().threads)


class Summary(NamedTuple):
    chips: int
    """Those that held data and were classified."""
    backend: str
    hectares: np.ndarray
    """By code, from 0 to 255."""
    check: SceneCheck
    overview: np.ndarray
    """Small, upright planes of red, green, blue, the codes and the confidence."""


class BlockSummary(NamedTuple):
    chips: int
    backend: str
    check: SceneCheck
    thumbnail: Thumbnail | None = None

    @classmethod
    def of(cls, blocks: Sequence[BlockSummary]) -> BlockSummary:
        counts, backends, checks, _ = zip(*blocks, strict=True)
        named = ", ".join(sorted(set(backends) - {""}))
        return cls(sum(counts), named, SceneCheck(*np.sum(checks, 0).tolist()))


class Pipeline(TiledMap):
    """With `kept`, blocks' scores go to that folder too, where a later process finds them."""

    def __init__(self, job: Job, store: Store | None = None, kept: Path | None = None) -> None:
        tiles, classes = tile_indexes(job.grid.box), job.classes
        super().__init__(job.grid, tiles, classes, job.min_area, job.simplify, store or Store())
        self.job, self.kept, self.frame = job, kept, job.frame
        self.has_thin_lines = job.info.stride == 1
        self.token = uuid.uuid4().hex
        self.summary: Summary | None = None
        self._has_polygons = False
        self._blank_blocks: dict[Index, int] = {}

    def key(self, stage: str, index: Index) -> tuple[str, int, int]:
        return f"{stage}-{self.token}", *index

    def graph(self, trace: Trace | None = None, cluster: Cluster | None = None) -> Graph:
        """Tasks return only a summary. What they depend on is what they will fetch."""
        graph = self.label_graph(cluster)
        add = partial(self._add_task, graph)
        for index, tile in self.tiles.items():
            around = self.tiles_under(tile.grow(SIEVE_MARGIN))
            labelled = [self.key("labels", other) for other in around]
            add("map", partial(measure_tile, cluster, self), index, *labelled)
            if trace:
                neighbours = [self.key("map", other) for other in around]
                add("polygons", partial(store_polygons, cluster, trace, self), index, *neighbours)
        return graph

    def label_graph(self, cluster: Cluster | None) -> Graph:
        """The stages before sieving."""
        graph: Graph = {}
        add = partial(self._add_task, graph)
        for block in self.job.chip_counts:
            add("scores", partial(self._sum_up_block, cluster), block)
        for index, tile in self.tiles.items():
            blocks = [self.key("scores", block) for block in self.blocks_under(tile)]
            add("labels", partial(self._label_unless_blank, cluster), index, *blocks)
        return graph

    def _add_task(
        self, graph: Graph, stage: str, task: Callable[[Index], Any], index: Index, *after: Any
    ) -> None:
        graph[self.key(stage, index)] = (ignoring_inputs, partial(task, index), *after)

    def blocks_under(self, box: Box) -> list[Index]:
        return self.job.plan.blocks_under(box)

    def run(self, trace: Trace | None = None, progress: Progress | None = None) -> Summary:
        """Compute whatever has not been computed."""
        if self.summary and self._has_polygons >= bool(trace):
            return self.summary
        is_large = sum(self.job.chip_counts.values()) > WORTH_A_CLUSTER
        with nullcontext() if self.summary else cluster_for(self.job.options, is_large) as cluster:
            return self.run_on(cluster, trace, progress)

    def run_on(
        self,
        cluster: Cluster | None,
        trace: Trace | None,
        progress: Progress | None,
        pool: ThreadPoolExecutor | None = None,
    ) -> Summary:
        results = self.compute(self.graph(trace, cluster), progress, cluster, pool)
        blocks = [results[self.key("scores", block)] for block in self.job.chip_counts]
        tiles = [results[self.key("map", index)] for index in self.tiles]
        overviews = (
            overview(self.frame, (block.thumbnail for block in blocks), 3),
            overview(self.frame, (tile.thumbnail for tile in tiles), 2),
        )
        whole, hectares = BlockSummary.of(blocks), np.sum([tile.hectares for tile in tiles], axis=0)
        check = self._checked(whole.check, hectares)
        summary = Summary(whole.chips, whole.backend, hectares, check, np.concatenate(overviews))
        for warning in () if self.summary else summary.check.warnings():
            log.warning("%s: %s", self.job.scene.name, warning)
        self.summary, self._has_polygons = summary, bool(trace)
        return summary

    def scores(self, block: Index, cluster: Cluster | None = None) -> ScoredBlock:
        def score() -> ScoredBlock:
            if cluster is None or not self.job.wanted_chips(block).any():
                with _scoring:
                    return score_block(self.job, block)
            return cluster.run_job(score_block, self.job, block)

        compute = partial(kept_block, self.kept, block, score) if self.kept else score
        return self.stored("scores", block, compute)

    def stored_tile(self, layer: str, index: Index) -> np.ndarray:
        """A tile of a layer as it is written: on the scene's own axes."""
        return self.job.upright.to_stored(self.layer(layer, index))

    def layer(self, name: str, index: Index) -> np.ndarray:
        """Also `probabilities`, which are too large to keep, and come from the blocks each time."""
        if name != "probabilities":
            return super().layer(name, index)
        with _local_work:
            tile = self.tiles[index]
            per_cent = tile_probabilities(self.job, tile, self._scores_under(tile))
        np.copyto(per_cent, NO_PROBABILITY, where=~is_class(self.unsieved(index)))
        return per_cent

    def labels(self, index: Index) -> Labels:
        if index in self.blank:
            shape = self.tiles[index].shape
            return Labels(np.full(shape, self.blank[index], np.uint8), np.zeros(shape, np.uint8))
        return self.stored("labels", index, partial(self._label, index))

    def _label(self, index: Index) -> Labels:
        return label_tile(self.job, self.tiles[index], self._scores_under(self.tiles[index]))

    def observed(self, box: Box) -> np.ndarray:
        """What a box adds to a composite, if the job `observes`."""
        planes, around = tile_observation(self.job, box, self._scores_under(box)), self._around(box)
        codes, size = self.window(self.unsieved, around), self.grid.pixel_area**0.5
        planes[-1] = ranks_of(codes, box.within(around), planes[-1], size)
        planes[:-1] *= is_class(codes[box.within(around)])
        return planes

    def needed_to_observe(self, box: Box) -> list[tuple[str, int, int]]:
        return [self.key("labels", index) for index in self.tiles_under(self._around(box))]

    def _around(self, box: Box) -> Box:
        return box.grow(shadow_reach(self.grid.pixel_area**0.5)).clip(self.grid.box)

    def _scores_under(self, box: Box) -> dict[Index, ScoredBlock]:
        return {block: self.scores(block) for block in self.blocks_under(box)}

    def _checked(self, check: SceneCheck, hectares: np.ndarray) -> SceneCheck:
        return check

    def _label_unless_blank(self, cluster: Cluster | None, index: Index) -> None:
        blocks = self.blocks_under(self.tiles[index])
        reason, *others = set(map(self._blank_blocks.get, blocks))
        if reason is None or others:
            if cluster:
                self._label_on(cluster, index)
            in_turn(self.unsieved, index)
        else:
            self.blank[index] = reason

    def _label_on(self, cluster: Cluster, index: Index) -> None:
        if self.job.info.stride > 1:  # else the blocks came back labelled
            task = self.job, self.tiles[index], self._scores_under(self.tiles[index])
            self.stored("labels", index, partial(cluster.run_job, label_tile, *task))

    def _sum_up_block(self, cluster: Cluster | None, block: Index) -> BlockSummary:
        scored = self.scores(block, cluster)
        if not scored.chips and scored.flags.size and not np.ptp(scored.flags):
            self._blank_blocks[block] = int(scored.flags[0, 0])
        return BlockSummary(len(scored.chips), scored.backend, scored.check, scored.thumbnail)

    def compute(
        self,
        graph: Graph,
        progress: Progress | None,
        cluster: Cluster | None,
        pool: ThreadPoolExecutor | None,
    ) -> dict[Any, Any]:
        from dask.callbacks import Callback

        weights = {self.key("scores", block): n for block, n in self.job.chip_counts.items()}
        total, done = sum(weights.values()), 0

        def report(key: Any, *_: Any) -> None:
            nonlocal done
            done += weights.get(key, 0)
            if progress:
                progress("Mapping", done, total)

        threads = self.job.options.threads + (cluster.threads if cluster else 0)
        _pace(graph, list(weights), threads)
        report(None)
        try:
            with submitting(pool) as submit:
                callbacks = [Callback(posttask=report)._callback]
                values = dask.local.get_async(
                    submit, threads, graph, list(graph), callbacks=callbacks
                )
        finally:
            close_files()
        return dict(zip(graph, values, strict=True))


def cluster_for(options: Options, is_large: bool) -> AbstractContextManager[Cluster | None]:
    """The user's, or one with a worker on each GPU. Anything less needs only threads."""
    if not (options.scheduler or (is_large and len(visible_gpus(options)) > 1)):
        return nullcontext()
    from rsmap.inference.cluster import connected

    return connected(options)


def _pace(graph: Graph, blocks: list[tuple[str, int, int]], threads: int) -> None:
    """Have each block wait for the work that those some way before it made possible.

    Blocks then start in reading order, so that what one decoded is still there for the next; and
    tiles are labelled and traced while the network is busy, not after it.
    """
    last_block = {key: place for place, key in enumerate(blocks)}
    waits = defaultdict(list)

    def place_of(key: tuple[str, int, int]) -> int:
        if key not in last_block:
            last_block[key] = max(map(place_of, graph[key][2:]))
        return last_block[key]

    for key in graph:
        if (later := place_of(key) + threads * (2 if graph[key][2:] else 1)) < len(blocks):
            waits[blocks[later]].append(key)
    for block, keys in waits.items():
        graph[block] += tuple(keys)


def ignoring_inputs(task: Callable[[], Any], *_inputs: Any) -> Any:
    return task()


def in_turn(stage: Callable[[Index], Any], index: Index) -> Any:
    with _local_work:
        return stage(index)


def measure_tile(cluster: Cluster | None, tiled: TiledMap, index: Index) -> Measured:
    return measure_on(cluster, tiled, index) if cluster else in_turn(tiled.measure, index)


def store_polygons(cluster: Cluster | None, trace: Trace, tiled: TiledMap, index: Index) -> None:
    if cluster:
        trace_on(cluster, trace, tiled, index)
    else:
        in_turn(partial(trace, tiled), index)
