"""A result as one web page that works offline. Its images are of a fixed size at most."""

import base64
import io
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from rsmap.core.legend import LandClass, legend_of
from rsmap.core.version import VERSION
from rsmap.inference.job import Job
from rsmap.inference.pipeline import Summary
from rsmap.products.area_table import area_rows

CONFIDENCE_COLOURS = {0: "#440154", 50: "#3b528b", 70: "#21918c", 85: "#5ec962", 100: "#fde725"}
UNSURE = 50


@cache
def _templates() -> Any:
    import jinja2

    loader = jinja2.PackageLoader("rsmap.products")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["hectares"] = lambda area: f"{area:,.2f}"
    environment.filters["percent"] = lambda share: "" if share is None else f"{share:.1%}"
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment


def page(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(version=VERSION, **values)


def report(job: Job, summary: Summary) -> str:
    scene, (codes, confidence) = summary.overview[:3], summary.overview[3:]
    height, width = np.multiply(job.frame.shape, job.grid.resolution)
    image = Image.merge("RGB", [Image.fromarray(plane) for plane in scene])
    if confidence.any() and not job.scene.is_rgb_image:  # clears the haze, for the eye alone
        image = ImageOps.autocontrast(image, (0.1, 0.5), mask=Image.fromarray(confidence > 0))
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in CONFIDENCE_COLOURS.values()])
    ramp = [np.interp(range(256), list(CONFIDENCE_COLOURS), band) for band in stops.T]
    shades = np.column_stack(ramp).astype(np.uint8)
    shades[0] = 255
    return page(
        "report.html",
        job=job,
        summary=summary,
        areas=area_rows(job.classes, summary.hectares),
        scene=_jpeg(image),
        landcover=map_png(codes, job.classes),
        confidence=_jpeg(_with_palette(confidence, shades).convert("RGB")),
        ramp=", ".join(f"{colour} {at}%" for at, colour in CONFIDENCE_COLOURS.items()),
        unsure=(confidence[confidence > 0] < UNSURE).mean() if confidence.any() else None,
        kilometres=(width / 1000, height / 1000),
        shape=float(np.clip(width / height, 0.05, 20)),
    )


def map_png(codes: np.ndarray, classes: Sequence[LandClass]) -> bytes:
    """A PNG in which what has no class is clear."""
    legend = legend_of(classes)
    colours = np.zeros((max(legend) + 1, 3), np.uint8)
    colours[list(legend)] = [land.rgb for land in classes]
    image = _with_palette(codes * (codes < len(colours)), colours)
    image.save(buffer := io.BytesIO(), "PNG", transparency=0, compress_level=3)
    return buffer.getvalue()


def _with_palette(values: np.ndarray, colours: np.ndarray) -> Image.Image:
    image = Image.fromarray(values)
    image.putpalette(colours.tobytes())
    return image


def _jpeg(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "JPEG", quality=82)
    return buffer.getvalue()
