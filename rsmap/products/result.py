"""A map that is computed when it is first needed, and only once."""

import html
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rsmap.core.choices import NO_PROBABILITY, PolygonFormat, Progress, check_choice
from rsmap.core.errors import OptionError
from rsmap.core.legend import LandClass
from rsmap.inference.composite import Composite, pipeline_for
from rsmap.inference.job import Job
from rsmap.inference.pipeline import Summary, ignoring_inputs
from rsmap.io.sections import own_sections
from rsmap.products.area_table import Area, area_rows
from rsmap.products.report import SavedReport, report
from rsmap.products.scene_files import save_scene
from rsmap.products.tracing import trace_tile
from rsmap.scene.product import Finding

if TYPE_CHECKING:  # each takes a good part of a second to import, and the command needs none
    import geopandas
    import pandas
    import xarray

SHOWN_AT_ONCE = 200
"""Chips."""


class Result:
    """What `rsmap.classify` returns. Its temporary files go when it and its arrays do.

    It is path-like, so whatever takes a map's file takes it too.
    """

    def __init__(
        self, job: Job, progress: Progress | None = None, inputs: tuple[Path, ...] = ()
    ) -> None:
        self._inputs = inputs
        self._job = job
        self._pipeline = pipeline_for(job)
        self._progress = progress
        self._files: dict[str, Path] = {}
        self.reports: list[SavedReport] = []
        """Those that were written of this map, which its figures are added to."""

    def __fspath__(self) -> str:
        """The map, as a temporary file with the others beside it. Computes the whole map."""
        if not self._files:
            self._files = self.save(self._pipeline.store.folder / "result", polygons=False)
        return str(self._files["landcover"])

    def __repr__(self) -> str:
        grid = self._job.upright.stored
        return f"<rsmap.Result of {self._job.scene.name}: {grid.width} x {grid.height} pixels>"

    def _repr_html_(self) -> str | None:
        """In a notebook: the report, unless showing it would start a long computation."""
        if not self._pipeline.summary and sum(self._job.chip_counts.values()) > SHOWN_AT_ONCE:
            return None
        measured = self._files and self._files["report"].read_text("utf-8")
        page = html.escape(measured or report(self._pipeline, self.summary))
        return (
            f'<iframe sandbox="allow-scripts" width="100%" height="760" srcdoc="{page}"></iframe>'
        )

    @property
    def stem(self) -> str:
        """What the names of the saved files start with."""
        return self._job.scene.stem

    @property
    def legend(self) -> dict[int, LandClass]:
        """Each class's name and colour, by its code."""
        return self._job.legend

    @property
    def findings(self) -> list[Finding]:
        """What was decided about the scene, and on what evidence."""
        return self._job.findings()

    @property
    def summary(self) -> Summary:
        """The chips classified, the back end and the hectares. Computes the whole map."""
        return self._pipeline.run(progress=self._progress)

    @property
    def warnings(self) -> list[str]:
        """Reasons to doubt the map, such as ground that the weights do not know. Computes it."""
        return self.summary.check.warnings()

    @cached_property
    def landcover(self) -> xarray.DataArray:
        """Class codes, and 0 for nodata and cloud. Lazy: a slice computes only what it needs."""
        names = " ".join(land.name.replace(" ", "_") for land in self.legend.values())
        return self._layer("landcover").assign_attrs(
            flag_values=list(self.legend), flag_meanings=names
        )

    @cached_property
    def confidence(self) -> xarray.DataArray:
        """The probability of the chosen class in per cent, and 0 where there is none."""
        return self._layer("confidence").assign_attrs(units="percent")

    @cached_property
    def probabilities(self) -> xarray.DataArray:
        """Per cent along a `band` of class names, and 255 where there is no class. Lazy."""
        if not self._job.options.probabilities:
            raise OptionError("Pass probabilities=True to rsmap.classify to keep them.")
        names = [land.name for land in self.legend.values()]
        array = self._layer("probabilities", len(names), NO_PROBABILITY).assign_coords(band=names)
        return array.assign_attrs(units="percent", long_name=tuple(names))

    @cached_property
    def count(self) -> xarray.DataArray:
        """Of a composite: how many clear dates gave each pixel its class. Lazy."""
        if not isinstance(self._pipeline, Composite):
            raise OptionError("Only a map of several dates has a count of them.")
        return self._layer("count", dtype="uint16")

    def areas(self) -> pandas.DataFrame:
        """Hectares and share by class, then hectares of cloud, snow and nodata."""
        import pandas

        rows = area_rows(self._job.classes, self.summary.hectares)
        return pandas.DataFrame(rows, columns=Area._fields)

    def polygons(self) -> geopandas.GeoDataFrame:
        """A polygon for each region, in the scene's CRS."""
        import geopandas

        from rsmap.products.vectors import polygon_batches

        self._pipeline.run(trace_tile, self._progress)
        table = polygon_batches(self._pipeline).read_pandas()
        geometry = geopandas.GeoSeries.from_wkb(table.pop("geometry"), crs=self._job.grid.crs)
        return geopandas.GeoDataFrame(table, geometry=geometry)

    def plot(self, ax: Any = None) -> Any:
        """Draw the map with its legend and coordinates, and return the matplotlib axes."""
        from rsmap.products.plot import plot_map

        return plot_map(self._job, self.summary, ax)

    def save(
        self,
        folder: str | Path | None = None,
        *,
        polygons: bool = True,
        polygon_format: PolygonFormat = "gpkg",
        overwrite: bool = False,
    ) -> dict[str, Path]:
        """Write every file into `folder`, `<stem>_rsmap` by default, and return their paths."""
        check_choice("polygon format", polygon_format, PolygonFormat)
        folder = Path(f"{self.stem}_rsmap" if folder is None else folder)
        paths = save_scene(
            self._pipeline,
            folder,
            polygon_format if polygons else None,
            overwrite,
            self._progress,
            inputs=self._inputs,
        )
        self.reports.append(saved := SavedReport.of(paths["report"], paths["landcover"]))
        if self._files:  # it may have been measured
            saved.fill(own_sections(self._files["report"].read_bytes()))
        return paths

    def _layer(
        self, layer: str, bands: int = 0, nodata: int = 0, dtype: str = "uint8"
    ) -> xarray.DataArray:
        import dask.array
        import rioxarray  # noqa: F401 (adds the `rio` accessor)
        import xarray

        pipeline, upright = self._pipeline, self._job.upright
        grid, name = upright.stored, f"{layer}-{pipeline.token}"
        boxes = {index: upright.stored_box(tile) for index, tile in pipeline.tiles.items()}
        tops = sorted({box.top for box in boxes.values()})
        lefts = sorted({box.left for box in boxes.values()})
        if self._job.options.scheduler:  # the cluster maps the whole scene in one go
            graph: dict[Any, Any] = {f"run-{pipeline.token}": (pipeline.run,)}
            after = dict.fromkeys(boxes, f"run-{pipeline.token}")
        else:
            graph = pipeline.graph()
            after = {index: pipeline.key("map", index) for index in boxes}  # type: ignore[misc]
        band_chunks = [(bands,)] if bands else []
        for index, box in boxes.items():
            read = partial(pipeline.stored_tile, layer, index)
            graph[name, *[0] * len(band_chunks), tops.index(box.top), lefts.index(box.left)] = (
                ignoring_inputs,
                read,
                after[index],
            )
        chunks = (
            *band_chunks,
            tuple(np.diff([*tops, grid.height]).tolist()),
            tuple(np.diff([*lefts, grid.width]).tolist()),
        )
        pixels = dask.array.Array(graph, name, chunks, meta=np.empty([0] * len(chunks), dtype))
        a, b, left, d, e, top = grid.transform[:6]
        x, y = left + a * (np.arange(grid.width) + 0.5), top + e * (np.arange(grid.height) + 0.5)
        coords = {} if b or d else {"y": y, "x": x}  # a turned grid has no one x for a column
        array = xarray.DataArray(pixels, coords, ("band", "y", "x")[-len(chunks) :], layer)
        array = array.rio.write_crs(grid.wkt).rio.write_transform(grid.transform)
        return array.rio.write_nodata(nodata)
