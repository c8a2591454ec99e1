"""The Dask graph: score blocks of chips, label tiles, sieve them, and trace their polygons.

Every task keeps its value in the store and fetches its inputs from there, so memory does not
grow with the scene, and a second computation repeats nothing. Tiles are fixed, so nothing after
the scores can depend on the size of a block.
"""

import logging
import math
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import dask.threaded
import numpy as np
from dask.system import CPU_COUNT

from rsmap.chips import Index
from rsmap.choices import Progress
from rsmap.errors import OptionError
from rsmap.grid import Box
from rsmap.job import Job
from rsmap.mapping.doubts import Plots
from rsmap.mapping.label import Labels, label_tile
from rsmap.mapping.polygons import Features, Pieces, Rim, join_tiles, tile_polygons
from rsmap.mapping.regions import Runs
from rsmap.mapping.score import ScoredBlock, score_block
from rsmap.mapping.sieve import HALOS, sieve_tile
from rsmap.scene.file import close_files
from rsmap.store import Store

log = logging.getLogger(__name__)

TILE = 1024
MAX_THREADS = 12
"""Each holds a block. The back end uses every core whatever their number."""

Graph = dict[tuple[str, int, int], tuple[Any, ...]]


class Summary(NamedTuple):
    chips: int
    """Those that held data and were classified."""
    backend: str
    hectares: np.ndarray
    """By code, from 0 to 255."""
    plots: Plots = Plots()


class Pipeline:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.store = Store()
        self.token = uuid.uuid4().hex
        boxes = job.grid.box.split(TILE, TILE)
        self.tiles = {(box.top // TILE, box.left // TILE): box for box in boxes}
        self._has_run = False

    def key(self, stage: str, index: Index) -> tuple[str, int, int]:
        return f"{stage}-{self.token}", *index

    def graph(self, polygons: bool = False, client: Any = None) -> Graph:
        """Tasks return only a summary. What they depend on is what they will fetch."""
        graph: Graph = {}

        def add(stage: str, task: Callable[[Index], Any], index: Index, *after: Any) -> None:
            graph[self.key(stage, index)] = (ignoring_inputs, partial(task, index), *after)

        for block in self.job.plan.blocks:
            add("scores", partial(self._count_chips, client), block)
        for index, tile in self.tiles.items():
            blocks = [self.key("scores", block) for block in self.job.plan.blocks_under(tile)]
            around = self._tiles_under(tile.grow(HALOS[-1]))
            add("labels", partial(_discarding, self.labels), index, *blocks)
            add("map", self._hectares, index, *(self.key("labels", other) for other in around))
            if polygons:
                neighbours = [self.key("map", other) for other in around]
                add("polygons", partial(_discarding, self.polygons), index, *neighbours)
        return graph

    def run(self, polygons: bool = False, progress: Progress | None = None) -> Summary:
        """Compute whatever has not been computed."""
        from dask.callbacks import Callback

        weights = {self.key("scores", block): n for block, n in self.job.chip_counts.items()}
        total, done = sum(weights.values()), 0

        def report(key: Any, *_: Any) -> None:
            nonlocal done
            done += weights.get(key, 0)
            if progress:
                progress("Mapping", done, total)

        with self._cluster() as (client, threads), ThreadPoolExecutor(threads) as pool:
            graph = self.graph(polygons, client)
            # Blocks start in reading order, so that what one decoded is still there for the next.
            in_order = list(weights)
            for earlier, later in zip(in_order, in_order[threads:], strict=False):
                graph[later] += (earlier,)
            report(None)
            try:
                callbacks = [Callback(posttask=report)._callback]
                values = dask.threaded.get(graph, list(graph), pool=pool, callbacks=callbacks)
            finally:
                close_files()
        results = dict(zip(graph, values, strict=True))
        counts, backends, plots = zip(*(results[key] for key in weights), strict=True)
        hectares = np.sum([results[self.key("map", index)] for index in self.tiles], axis=0)
        backend, seen = ", ".join(sorted(set(backends) - {""})), Plots(*np.sum(plots, 0).tolist())
        for doubt in () if self._has_run else seen.doubts():
            log.warning(doubt)
        self._has_run = True
        return Summary(sum(counts), backend, hectares, seen)

    def scores(self, block: Index, client: Any = None) -> ScoredBlock:
        def compute() -> ScoredBlock:
            if client is None:
                return score_block(self.job, block)
            return client.submit(score_block, self.job, block, pure=False).result()

        return self._kept("scores", block, compute)

    def labels(self, index: Index) -> Labels:
        def compute() -> Labels:
            blocks = self.job.plan.blocks_under(self.tiles[index])
            return label_tile(self.job, self.tiles[index], {b: self.scores(b) for b in blocks})

        return self._kept("labels", index, compute)

    def map(self, index: Index) -> Labels:
        def compute() -> Labels:
            min_pixels = math.ceil(self.job.min_area * 1e4 / self.job.pixel_area - 1e-9)
            read = partial(self.window, self.labels)
            return sieve_tile(self.tiles[index], self.job.grid.box, min_pixels, read)

        return self._kept("map", index, compute)

    def polygons(self, index: Index) -> tuple[Pieces, Rim] | None:
        def compute() -> tuple[Pieces, Rim] | None:
            if not self.map(index).confidence.any():
                return None
            framed = self.window(self.map, self.tiles[index].grow(1))
            tolerance = self.job.simplify / self.job.pixel_area**0.5
            return tile_polygons(self.tiles[index], self.job.grid, framed, tolerance)

        return self._kept("polygons", index, compute)

    def features(self) -> Iterator[Features]:
        return join_tiles(list(self.tiles), self.polygons, self.job.grid)

    def window(self, stage: Callable[[Index], Labels], box: Box) -> Labels:
        """Any box of a stage's tiles, with nodata beyond the map."""
        window = Labels(np.zeros(box.shape, np.uint8), np.zeros(box.shape, np.uint8))
        for index in self._tiles_under(box):
            part = box.clip(self.tiles[index])
            for out, layer in zip(window, stage(index), strict=True):
                out[part.within(box)] = layer[part.within(self.tiles[index])]
        return window

    def stored_tile(self, layer: str, index: Index) -> np.ndarray:
        """A tile of `landcover` or `confidence` as it is written: on the scene's own axes."""
        codes, confidence = self.map(index)
        pixels = confidence.copy() if layer == "confidence" else codes * (confidence > 0)
        return self.job.upright.to_stored(pixels)

    def _tiles_under(self, box: Box) -> list[Index]:
        top, left, bottom, right = box.clip(self.job.grid.box)
        rows, columns = (
            range(top // TILE, -(-bottom // TILE)),
            range(left // TILE, -(-right // TILE)),
        )
        return [(row, column) for row in rows for column in columns]

    def _kept(self, stage: str, index: Index, compute: Callable[[], Any]) -> Any:
        return self.store.get(f"{stage}-{index[0]}-{index[1]}", compute)

    def _count_chips(self, client: Any, block: Index) -> tuple[int, str, Plots]:
        scored = self.scores(block, client)
        return len(scored.chips), scored.backend, scored.plots

    def _hectares(self, index: Index) -> np.ndarray:
        runs = Runs.of(self.map(index).codes)
        return np.bincount(runs.codes, runs.hectares(self.job.grid.part(self.tiles[index])), 256)

    @contextmanager
    def _cluster(self) -> Iterator[tuple[Any, int]]:
        """A client of the user's scheduler, if any, and how many tasks to keep going."""
        options = self.job.options
        if not options.scheduler:
            # One more than the workers: it reads while the others wait for the network.
            yield None, min(options.workers or CPU_COUNT, MAX_THREADS) + 1
            return
        from distributed import Client

        try:
            client = Client(options.scheduler, set_as_default=False, timeout=15)
        except (OSError, ValueError) as error:
            raise OptionError(
                f"No Dask scheduler answers at --scheduler {options.scheduler}."
            ) from error
        with client:
            yield client, 2 * max(CPU_COUNT, sum(client.nthreads().values()))


def ignoring_inputs(task: Callable[[], Any], *_inputs: Any) -> Any:
    return task()


def _discarding(stage: Callable[[Index], Any], index: Index) -> None:
    stage(index)
