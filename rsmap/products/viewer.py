"""The images of a report, and what its viewer needs to know of the ground that they show."""

import base64
import html
import io
import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from affine import Affine
from PIL import Image
from rasterio.warp import reproject

from rsmap.core.grid import Grid
from rsmap.core.legend import Legend

OWN_PIXELS = 2800
"""A map up to this many pixels a side is shown whole, and a larger one as its overview."""
SHAPES = 0.5, 3.0
"""The least and the most width for its height that a viewer has. A strip lies inside it."""


class Layer(NamedTuple):
    id: str
    title: str
    url: str
    """The image itself, as a data URL."""


class View(NamedTuple):
    """The layers on the two sides of the swipe, by their ids."""

    id: str
    title: str
    left: str
    right: str


@dataclass(frozen=True)
class Viewer:
    grid: Grid
    """The map's own pixels, north up. Every layer covers just this ground."""
    layers: Sequence[Layer]
    views: Sequence[View]
    overlay: Layer | None = None

    @property
    def metres(self) -> tuple[float, float]:
        """Across and down."""
        down, across = self.grid.resolution
        return self.grid.width * across, self.grid.height * down

    @property
    def shape(self) -> float:
        return float(np.clip(self.metres[0] / self.metres[1], *SHAPES))

    @property
    def filled(self) -> tuple[float, float]:
        """The shares of the viewer's width and height that the whole map takes."""
        wider = self.metres[0] / self.metres[1] / self.shape
        return min(1, wider), min(1, 1 / wider)

    @property
    def scale_bar(self) -> tuple[float, str]:
        """Its share of the viewer's width, and its label. The page's script does so as it zooms."""
        across = self.metres[0] / self.filled[0]
        power = 10.0 ** math.floor(math.log10(across / 4))
        length = next(step * power for step in (5, 2, 1) if step * power <= across / 4)
        return length / across, f"{length / 1000:g} km" if length >= 1000 else f"{length:g} m"

    @property
    def place(self) -> str:
        """For `scenes_on`."""
        return json.dumps([self.grid.wkt, tuple(self.grid.transform)[:6], *self.grid.box.shape])


def map_png(codes: np.ndarray, legend: Legend) -> bytes:
    """A PNG in which what has no class is clear."""
    colours = np.zeros((max(legend) + 1, 3), np.uint8)
    colours[list(legend)] = [land.rgb for land in legend.values()]
    image = with_palette(codes * (codes < len(colours)), colours)
    image.save(buffer := io.BytesIO(), "PNG", transparency=0, compress_level=3)
    return buffer.getvalue()


def map_url(codes: np.ndarray, legend: Legend) -> str:
    return _data_url("png", map_png(codes, legend))


def photo_url(image: Image.Image) -> str:
    image.convert("RGB").save(buffer := io.BytesIO(), "JPEG", quality=82)
    return _data_url("jpeg", buffer.getvalue())


def _data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def with_palette(values: np.ndarray, colours: np.ndarray) -> Image.Image:
    image = Image.fromarray(values)
    image.putpalette(colours.tobytes())
    return image


def scenes_on(
    grid: Grid, shape: tuple[int, ...], pages: Iterable[bytes], only_mapped: bool = False
) -> Image.Image | None:
    """The scenes that some reports show, as one image of `shape` that covers `grid`.

    So a mosaic and a change have imagery, though their scenes may be long gone.
    """
    grid, canvas = _resized(grid, shape), np.zeros((4, *shape), np.uint8)
    for own, pixels in filter(None, (_scene_in(page, only_mapped) for page in pages)):
        if (box := own.footprint_in(grid).clip(grid.box)).empty:
            continue
        part, warped = grid.part(box), np.zeros((4, *box.shape), np.uint8)
        source = {"src_transform": own.transform, "src_crs": own.wkt}
        reproject(pixels, warped, dst_transform=part.transform, dst_crs=part.wkt, **source)
        np.copyto(canvas[:, *box.within(grid.box)], warped, where=warped[3] > 0)
    if not canvas[3].any():
        return None
    return Image.fromarray(np.where(canvas[3], canvas[:3], np.uint8(255)).transpose(1, 2, 0))


def _scene_in(page: bytes, only_mapped: bool) -> tuple[Grid, np.ndarray] | None:
    """Red, green, blue and alpha. None if the page is damaged, or from an earlier version."""

    def attribute(pattern: str) -> bytes:
        return re.findall(rf'{pattern}([^"]*)"'.encode(), page)[0]

    def image(layer: str) -> Image.Image:
        content = attribute(rf'<img id="{layer}" [^>]*?src="data:image/\w+;base64,')
        return Image.open(io.BytesIO(base64.b64decode(content))).convert("RGBA")

    try:
        wkt, transform, *shape = json.loads(html.unescape(attribute('data-place="').decode()))
        scene = image("scene")
        if only_mapped:
            mapped = image("landcover").getchannel("A")
            scene.putalpha(mapped.resize(scene.size, Image.Resampling.NEAREST))
    except IndexError, ValueError, OSError:
        return None
    pixels = np.asarray(scene).transpose(2, 0, 1)
    return _resized(Grid(wkt, Affine(*transform), *shape), pixels.shape[1:]), pixels


def _resized(grid: Grid, shape: tuple[int, ...]) -> Grid:
    scale = Affine.scale(grid.width / shape[1], grid.height / shape[0])
    return Grid(grid.wkt, grid.transform @ scale, *shape)
