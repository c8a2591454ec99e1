"""The options that `classify` and `inspect` share, checked once for the command and the API."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rsmap.core.choices import (
    CELL,
    CHIP,
    Clouds,
    Device,
    ModelName,
    Precision,
    SensorName,
    check_choice,
)
from rsmap.core.errors import OptionError

MAX_THREADS = 12
"""Each holds a block. The back end uses every core whatever their number."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """docs/classify.md describes each. None leaves the choice to the scene and the weights."""

    model: ModelName | None = None
    weights: str | Path | None = None
    bands: str | Mapping[str, int | str] | None = None
    sensor: SensorName | None = None
    scale: float | None = None
    offset: float | None = None
    nodata: float | None = None
    aoi: Any = None
    mask: Any = None
    crs: str | None = None
    clouds: Clouds = "auto"
    mosaic: bool = False
    overlap: int | None = None
    per_chip: bool = False
    reclass: str | Path | None = None
    probabilities: bool = False
    min_area: float | None = None
    simplify: float | None = None
    device: Device = "auto"
    precision: Precision = "auto"
    workers: int | None = None
    scheduler: str | None = None
    block_size: int | None = None
    batch_size: int | None = None

    def __post_init__(self) -> None:
        choices = {"model": ModelName, "sensor": SensorName, "clouds": Clouds}
        for name, literal in {**choices, "device": Device, "precision": Precision}.items():
            if getattr(self, name) is not None:
                check_choice(name, getattr(self, name), literal)
        self._check_range("scale", 1e-12, 1e9)
        self._check_range("offset", -1e9, 1e9)
        self._check_range("overlap", 0, CHIP // 2)
        self._check_range("min_area", 0, math.inf)
        self._check_range("simplify", 0, 1e5)
        self._check_range("workers", 1, 1024)
        self._check_range("block_size", 1, 32)
        self._check_range("batch_size", 1, 4096)
        if self.crs and self.aoi is None and self.mask is None:
            raise OptionError("--crs is that of --aoi or --mask. A map is in its scene's CRS.")
        if self.overlap and self.overlap % CELL:
            raise OptionError(f"--overlap must be a multiple of {CELL}, not {self.overlap}.")
        if self.overlap and self.per_chip:
            raise OptionError("--per-chip gives each chip one label, so it takes no --overlap.")

    @property
    def threads(self) -> int:
        """One more than the cores: it reads while the others wait for the network."""
        from dask.system import CPU_COUNT

        return min(self.workers or CPU_COUNT, MAX_THREADS) + 1

    def _check_range(self, name: str, low: float, high: float) -> None:
        value = getattr(self, name)
        if value is not None and not (low <= value <= high and math.isfinite(value)):
            span = f"from {low:g} to {high:g}" if math.isfinite(high) else f"{low:g} or more"
            raise OptionError(f"--{name.replace('_', '-')} must be {span}, not {value:g}.")
