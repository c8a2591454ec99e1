"""Telling rsmap's own files from a user's by their content, whichever version wrote them."""

import re
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from rsmap.core.choices import LEGEND_TAG

type Signature = Callable[[Path], bool]

HEAD_BYTES, TAIL_BYTES = 1 << 16, 1 << 22
FIGURE_DPI = 110


def starts_with(pattern: str) -> Signature:
    """For text, such as a table's header. Its lines end in `\\n` on any system."""

    def matches(path: Path) -> bool:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return bool(re.match(pattern, file.read(HEAD_BYTES)))

    return matches


is_weights = starts_with(r'(?s).{1,8}\{"__metadata__":\{"rsmap":')
is_confusion_table = starts_with(r"(true \\ predicted|reference \\ map),")
is_style = starts_with(r'<!DOCTYPE qgis .*\n<qgis version="3.22.0" styleCategories="[\w|]+">\n')
is_attribute_table = starts_with(r"(?s)<PAMDataset>.*<Category>nodata</Category>")


def is_map(path: Path) -> bool:
    import rasterio

    with suppress(OSError), rasterio.open(path) as raster:
        return LEGEND_TAG in raster.tags()
    return False


def is_onnx(path: Path) -> bool:
    """Its metadata comes last: a key of five bytes, `rsmap`, and then its value."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - TAIL_BYTES))
        return b"\x0a\x05rsmap\x12" in file.read()


def is_figure(path: Path) -> bool:
    return figure_size(path, FIGURE_DPI) is not None


def figure_size(path: Path, dpi: int) -> tuple[int, int] | None:
    """In pixels, if Matplotlib drew it at this resolution."""
    from PIL import Image

    with suppress(OSError, Image.DecompressionBombError), Image.open(path) as image:
        is_drawn = str(image.info.get("Software")).startswith("Matplotlib")
        return image.size if is_drawn and round(image.info.get("dpi", [0])[0]) == dpi else None
    return None


def has_only_layer(layer: str, columns: str) -> Signature:
    """For a GeoPackage. `columns` is a pattern for the layer's fields, joined by commas."""

    def matches(path: Path) -> bool:
        import sqlite3

        url = f"{path.absolute().as_uri()}?immutable=1"
        with suppress(sqlite3.Error), closing(sqlite3.connect(url, uri=True)) as database:
            layers = {name for (name,) in database.execute("SELECT table_name FROM gpkg_contents")}
            fields = database.execute("SELECT name FROM pragma_table_info(?)", [layer])
            names = ",".join(name for (name,) in fields)
            return layers - {"layer_styles"} == {layer} and bool(re.fullmatch(columns, names))
        return False

    return matches
