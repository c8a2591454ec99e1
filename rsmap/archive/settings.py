"""What a batch does to every scene, and a digest of all of it that bears on a map."""

import os
import re
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any

from rsmap.archive.entry import Entry, digest, unsigned
from rsmap.core.choices import DEFAULT_MODEL, PolygonFormat
from rsmap.core.errors import LabelError, OptionError
from rsmap.core.legend import name_key
from rsmap.core.options import Options
from rsmap.inference.job import grouping_for
from rsmap.io.content import content_digest
from rsmap.labels.reclass import read_reclass
from rsmap.models.weights import registry
from rsmap.models.weights.file import Weights
from rsmap.runtime.devices import choose_device

LOCAL_FILE = re.compile(r"[^:|]*\.[a-zA-Z]\w+")
HOW_NOT_WHAT = {"model", "weights", "device", "workers", "scheduler", "block_size", "batch_size"}


@dataclass(frozen=True)
class Settings:
    options: Options
    polygon_format: PolygonFormat | None
    keeps_sentinel2: bool = False
    """The folder was begun when those weights were the default for satellite scenes."""

    def check(self) -> None:
        """Refuse now what would fail for every scene."""
        if not self.options.scheduler:
            choose_device(self.options.device)
        for name in ("aoi", "mask"):
            given = getattr(self.options, name)
            is_path = isinstance(given, str | os.PathLike) and LOCAL_FILE.fullmatch(str(given))
            if is_path and not Path(given).exists():
                raise OptionError(f"--{name} {given} does not exist.")
        if self.options.reclass is not None:
            self._check_reclass(self.options.reclass)
        _ = self.digest

    def _check_reclass(self, source: str | Path) -> None:
        """It must serve at least one of the weights that scenes may get."""
        named = {name_key(rule.member) for rule in read_reclass(source).rules}

        def unnamed(weights: Weights) -> float:
            return fmean(name_key(name) not in named for name in weights.info.class_names)

        errors = []
        for weights in sorted(self._weights, key=unnamed):
            try:
                grouping_for(weights.info, self.options)
            except LabelError as error:
                errors.append(error)
        if len(errors) == len(self._weights):
            raise errors[0]

    @cached_property
    def _weights(self) -> list[Weights]:
        if self.options.weights:
            return [registry.find_weights(self.options.weights, self.options.model)]
        shipped = registry.shipped_weights(self.options.model or DEFAULT_MODEL)
        if self.keeps_sentinel2:
            shipped.pop("landcover", None)
        return list(shipped.values())

    @cached_property
    def digest(self) -> str:
        """Options at their defaults are left out, so that a new option redoes nothing."""
        options = self.options
        given = {
            field.name: content_of(value)
            for field in fields(options)
            if field.name not in HOW_NOT_WHAT
            and (value := getattr(options, field.name)) is not None
            and (field.default is None or value != field.default)
        }
        if options.reclass is not None:  # by what it says, however it is saved
            rules = read_reclass(options.reclass).rules
            given["reclass"] = {name_key(own.member): own.group.model_dump() for own in rules}
        return digest([given, self.polygon_format, [own.sha256 for own in self._weights]])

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
