"""A product: the bands that belong together, and what their metadata says."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from rsmap.scene.offset import Claim
from rsmap.scene.raster import Band
from rsmap.scene.sensors import band_key


class Finding(NamedTuple):
    """One thing that was decided about a scene, and the evidence for it."""

    topic: str
    value: str
    reason: str


@dataclass
class Product:
    name: str
    """Safe to print."""
    bands: list[Band]
    clues: str = ""
    """Tags and names that may give the sensor or the processing level: the surest line first."""
    calibrated_by: str = ""
    original: bool = False
    """Sentinel-2's own JPEG 2000 files and metadata: slow to sample, and in no need of it."""
    offset_claim: Claim = ""
    acquired: datetime | None = None
    flags: list[Band] = field(default_factory=list)
    """Bands of a separate file of cloud and snow flags."""

    @property
    def names(self) -> list[str]:
        return [band.name for band in self.bands]

    @property
    def main_band(self) -> Band:
        return main_band(self.bands)

    @property
    def in_series(self) -> bool:
        return bool(self.bands[0].raster.step)

    @property
    def in_one_file(self) -> bool:
        return len({band.raster for band in self.bands}) == 1


def main_band(bands: list[Band]) -> Band:
    """One that stands for them all: a visible one, since others may never be opened."""
    return next((b for b in bands if band_key(b.name) in ("green", "b3")), bands[0])
