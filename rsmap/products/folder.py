"""The output folder: what rsmap may replace in it, and moving a finished result into it."""

import json
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import rasterio
from rasterio.errors import RasterioError

from rsmap.core.choices import LEGEND_TAG, PolygonFormat
from rsmap.core.errors import OutputError

LAYER = "landcover"
VERSION_PROPERTY = "rsmap:version"
# What GDAL and QGIS leave beside a raster, and would show in place of the new pixels.
DERIVED = ("_landcover.tif.ovr", "_confidence.tif.ovr", "_confidence.tif.aux.xml")


class OutputFolder:
    def __init__(
        self, folder: Path, stem: str, polygon_format: PolygonFormat | None, overwrite: bool
    ) -> None:
        self.folder, self.stem, self.overwrite = folder, stem, overwrite
        # In the order of publishing. The Item is last: it marks the result as whole.
        endings = {
            "landcover": "landcover.tif",
            "attributes": "landcover.tif.aux.xml",
            "style": "landcover.qml",
            "confidence": "confidence.tif",
        }
        if polygon_format:
            endings["polygons"] = f"polygons.{polygon_format}"
        if polygon_format not in (None, "gpkg"):
            endings["polygon_style"] = "polygons.qml"
        endings |= {"areas": "areas.csv", "report": "report.html", "item": "item.json"}
        self.paths = {role: folder / f"{stem}_{ending}" for role, ending in endings.items()}

    def check(self) -> set[Path]:
        """Refuse to replace what must not be. Returns the files of the earlier result."""
        if self.folder.is_file():
            raise OutputError(f"{self.folder} is a file. Give -o a folder.")
        try:
            present = [path for path in self.paths.values() if path.exists()]
        except OSError as error:
            raise OutputError(f"Cannot write in {self.folder}: {error.strerror}.") from error
        if present and not self.overwrite:
            raise OutputError(f"{present[0]} exists. Pass --overwrite to replace it, or change -o.")
        earlier = self._earlier_result()
        if foreign := [path for path in present if path not in earlier]:
            raise OutputError(
                f"{foreign[0]} is not from rsmap, so --overwrite leaves it. Move it, or change -o."
            )
        for path in earlier:
            _check_closed(path)
            if path.suffix == ".gpkg" and (added := _added_layers(path)):
                raise OutputError(
                    f"{path} has a layer that is not from rsmap, {added[0]}, so --overwrite leaves "
                    "it. Move the file, or change -o."
                )
        return earlier

    def publish(self, staging: Path) -> None:
        earlier = self.check()  # a long run gives others time to write here
        derived = {self.folder / f"{self.stem}{ending}" for ending in DERIVED if earlier}
        for stale in [self.paths["item"], *(earlier | derived) - set(self.paths.values())]:
            stale.unlink(missing_ok=True)
        for path in self.paths.values():
            (staging / path.name).replace(path)

    def _earlier_result(self) -> set[Path]:
        """The files that its Item lists; or, if it was cut off before the Item, by their names."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            item = json.loads(self.paths["item"].read_bytes())
            if VERSION_PROPERTY in item["properties"]:
                names = {Path(asset["href"]).name for asset in item["assets"].values()}
                listed = {self.folder / name for name in names if name.startswith(f"{self.stem}_")}
                return {path for path in listed if path.is_file()} | {self.paths["item"]}
        if self.paths["landcover"].is_file():
            with suppress(RasterioError), rasterio.open(self.paths["landcover"]) as landcover:
                if LEGEND_TAG in landcover.tags():
                    return {path for path in self.paths.values() if path.is_file()}
        return set()


def _added_layers(path: Path) -> list[str]:
    query = "SELECT table_name FROM gpkg_contents WHERE table_name NOT IN (?, 'layer_styles')"
    with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as database:
        return [name for (name,) in database.execute(query, [LAYER])]
    return []


def _check_closed(path: Path) -> None:
    """Windows cannot replace an open file, and a GeoPackage that is being edited has a journal."""
    try:
        path.rename(path)
        in_use = Path(f"{path}-wal").exists()
    except PermissionError:
        in_use = True
    if in_use:
        raise OutputError(
            f"{path} is read-only or is open in QGIS or another program. Close it, or change -o."
        )
