"""What a batch does to every scene, and a digest of all of it that bears on a map."""

import os
import re
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from rsmap.archive.entry import Entry, digest, unsigned
from rsmap.core.choices import DEFAULT_MODEL, PolygonFormat
from rsmap.core.errors import OptionError
from rsmap.core.options import Options
from rsmap.io.content import content_digest
from rsmap.models.weights import registry
from rsmap.runtime.devices import choose_device

LOCAL_FILE = re.compile(r"[^:|]*\.[a-zA-Z]\w+")
HOW_NOT_WHAT = {"model", "weights", "device", "workers", "scheduler", "block_size", "batch_size"}


@dataclass(frozen=True)
class Settings:
    options: Options
    polygon_format: PolygonFormat | None

    def check(self) -> None:
        """Refuse now what would fail for every scene."""
        if not self.options.scheduler:
            choose_device(self.options.device)
        for name in ("aoi", "mask"):
            given = getattr(self.options, name)
            is_path = isinstance(given, str | os.PathLike) and LOCAL_FILE.fullmatch(str(given))
            if is_path and not Path(given).exists():
                raise OptionError(f"--{name} {given} does not exist.")
        _ = self.digest

    @cached_property
    def digest(self) -> str:
        """Options at their defaults are left out, so that a new option redoes nothing."""
        options = self.options
        if options.weights:
            weights = [registry.find_weights(options.weights, options.model)]
        else:
            weights = list(registry.shipped_weights(options.model or DEFAULT_MODEL).values())
        given = {
            field.name: content_of(value)
            for field in fields(options)
            if field.name not in HOW_NOT_WHAT
            and (value := getattr(options, field.name)) is not None
            and (field.default is None or value != field.default)
        }
        return digest([given, self.polygon_format, [own.sha256 for own in weights]])

    def fingerprint(self, entry: Entry) -> str:
        return digest([entry.version(), self.digest])


def content_of(value: Any) -> Any:
    """An area or a mask by what it holds, and a number however it was written."""
    if isinstance(value, str | os.PathLike):
        path = Path(os.fspath(value).partition("|")[0])
        if os.path.isfile(path):  # noqa: PTH113 (any text may come here)
            return content_digest(path), os.fspath(value).partition("|")[2]
        return unsigned(os.fspath(value))
    if hasattr(value, "geometry"):
        return value.geometry.to_wkt().tolist(), str(value.crs)
    return float(value) if isinstance(value, int) else value
