"""A result as one web page that works offline. Its images are of a fixed size at most."""

import base64
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image, ImageOps

from rsmap.core.errors import OutputError
from rsmap.core.version import VERSION
from rsmap.inference.composite import Composite
from rsmap.inference.pipeline import Pipeline, Summary
from rsmap.inference.tiles import TiledMap
from rsmap.io.publish import replacing
from rsmap.io.sections import marked, own_sections, with_sections
from rsmap.products.area_table import area_rows
from rsmap.products.viewer import (
    OWN_PIXELS,
    Layer,
    View,
    Viewer,
    map_url,
    photo_url,
    scenes_on,
    with_palette,
)

CONFIDENCE_COLOURS = {0: "#440154", 50: "#3b528b", 70: "#21918c", 85: "#5ec962", 100: "#fde725"}
UNSURE = 50


class SavedReport(NamedTuple):
    path: Path
    landcover: Path
    written: int
    """When the map was, to know if another has taken its place."""

    @classmethod
    def of(cls, path: Path, landcover: Path) -> Self:
        return cls(path.absolute(), landcover.absolute(), landcover.stat().st_mtime_ns)

    def is_current(self) -> bool:
        return self.landcover.is_file() and self == self.of(self.path, self.landcover)

    def fill(self, sections: dict[str, bytes]) -> None:
        if sections.keys() - own_sections(old := self.path.read_bytes()).keys():
            raise OutputError("That part of it was edited, or it is from an earlier version.")
        with replacing(self.path) as temporary:
            temporary.write_bytes(with_sections(old, sections))


@cache
def _templates() -> Any:
    import jinja2

    loader = jinja2.PackageLoader("rsmap.products")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["hectares"] = lambda area: "" if area is None else f"{area:z,.2f}"
    environment.filters["percent"] = lambda share: "" if share is None else f"{share:.1%}"
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["section"] = lambda text, name: marked(name, text)
    return environment


def page(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(version=VERSION, **values)


def write_page(path: Path, text: str) -> None:
    """The same bytes on any system, since its sections have checksums."""
    path.write_text(text, "utf-8", "replace", "\n")


def report(pipeline: Pipeline, summary: Summary) -> str:
    job, confidence = pipeline.job, summary.overview[4]
    image = Image.merge("RGB", [Image.fromarray(plane) for plane in summary.overview[:3]])
    if confidence.any() and not job.scene.is_rgb_image:  # clears the haze, for the eye alone
        image = ImageOps.autocontrast(image, (0.1, 0.5), mask=Image.fromarray(confidence > 0))
    shares = pipeline.clear_shares() * (confidence > 0) if isinstance(pipeline, Composite) else None
    shown = _shown(pipeline, summary.hectares, summary.overview[3:], image, shares)
    return page("report.html", job=job, summary=summary, **shown)


def mosaic_report(
    mosaic: TiledMap, hectares: np.ndarray, overview: np.ndarray, pages: Iterable[bytes]
) -> str:
    """`overview` has the codes and the confidence. `pages` are the reports of its scenes."""
    grid = mosaic.grid.part(mosaic.frame)
    image = scenes_on(grid, overview.shape[1:], pages, only_mapped=True)
    return page("mosaic.html", **_shown(mosaic, hectares, overview, image))


def _shown(
    tiled: TiledMap,
    hectares: np.ndarray,
    overview: np.ndarray,
    scene: Image.Image | None,
    clear_shares: np.ndarray | None = None,
) -> dict[str, Any]:
    """What map.html needs."""
    codes, confidence = overview
    if codes.shape != tiled.frame.shape and max(tiled.frame.shape) <= OWN_PIXELS:
        codes = tiled.window(tiled.codes, tiled.frame)
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in CONFIDENCE_COLOURS.values()])
    ramp = [np.interp(range(256), list(CONFIDENCE_COLOURS), band) for band in stops.T]
    shades = np.column_stack(ramp).astype(np.uint8)
    shades[0] = 255
    layers = [
        Layer("landcover", "Land cover", map_url(codes, tiled.legend)),
        Layer("confidence", "Confidence", photo_url(with_palette(confidence, shades))),
    ]
    if clear_shares is not None:
        layers.append(Layer("count", "Dates used", photo_url(with_palette(clear_shares, shades))))
    views = [View(own.id, own.title, "scene" if scene else "landcover", own.id) for own in layers]
    if scene:
        layers.insert(0, Layer("scene", "Imagery", photo_url(scene)))
    return {
        "viewer": Viewer(tiled.grid.part(tiled.frame), layers, views),
        "classes": tiled.classes,
        "areas": area_rows(tiled.classes, hectares),
        "ramp": ", ".join(f"{colour} {at}%" for at, colour in CONFIDENCE_COLOURS.items()),
        "unsure": (confidence[confidence > 0] < UNSURE).mean() if confidence.any() else None,
    }
