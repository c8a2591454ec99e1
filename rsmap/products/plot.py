"""A map as a matplotlib figure."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Patch
from matplotlib.transforms import Affine2D

from rsmap.inference.job import Job
from rsmap.inference.pipeline import Summary


def plot_map(job: Job, summary: Summary, ax: Any = None) -> Any:
    grid, classes = job.grid.part(job.frame), job.classes
    colours = np.zeros((256, 4), np.uint8)
    colours[list(job.legend)] = [(*land.rgb, 255) for land in classes]
    if ax is None:
        ax = plt.subplots(figsize=(9, 7), layout="constrained")[1]
    ax.imshow(
        colours[summary.overview[3]],
        extent=(0, grid.width, grid.height, 0),
        transform=Affine2D(np.reshape(tuple(grid.transform), (3, 3))) + ax.transData,
        interpolation="nearest",
    )
    x, y = grid.corners()
    unit = grid.crs.axis_info[0].unit_name
    geographic = grid.crs.is_geographic
    ax.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()), title=grid.crs.name)
    ax.set_xlabel(f"{'longitude' if geographic else 'easting'} ({unit})")
    ax.set_ylabel(f"{'latitude' if geographic else 'northing'} ({unit})")
    ax.set_aspect(1 / np.cos(np.radians(y.mean())) if geographic else 1)
    ax.ticklabel_format(useOffset=False, style="plain")
    found = [land for code, land in job.legend.items() if summary.hectares[code]]
    patches = [Patch(color=land.colour) for land in found]
    legend = ax.legend(
        patches, [land.name for land in found], loc="upper left", bbox_to_anchor=(1, 1)
    )
    plt.setp(legend.get_texts(), parse_math=False)
    return ax
