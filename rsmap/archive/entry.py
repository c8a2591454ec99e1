"""One scene of an archive, and how to tell whether it has changed."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import rasterio
from rasterio.errors import RasterioError

from rsmap.core.errors import SceneError
from rsmap.io import urls
from rsmap.io.storage import remote_version

# What S3, Google, Azure and CloudFront add to a URL when they sign it.
SIGNATURE = re.compile(
    r"x-(amz|goog)-.*|(aws|google)access.*|key-pair-id|policy|expires?|signature|sig"
    r"|s(t|e|p|v|r|s|i|rt|pr|ip|es|dd|k[a-z]{1,3}|[au]oid|cid)"
    r"|rsc[a-z]|.*token|.*api_?key|auth.*|hmac",
    re.I,
)
LONGEST_STEM = 100


@dataclass(frozen=True)
class Entry:
    key: str
    """Where it is, without any signature: the same in every run."""
    stem: str
    source: Any = None
    """What `rsmap.classify` takes."""
    files: Mapping[str, str] = field(default_factory=dict)
    """All that it is read from, each with its version if the listing gave that."""
    error: str = ""
    """Why it could not even be listed."""
    origin: str = ""
    """The source that it was found in, as that was given."""

    @property
    def name(self) -> str:
        return urls.printable(shown_key(self.key))

    @property
    def folder(self) -> str:
        """The name of its result, which no other scene of any run has."""
        stem = self.stem.encode(errors="replace")[:LONGEST_STEM].decode(errors="ignore")
        return f"{stem}-{digest(self.key)[:10]}"

    def version(self) -> str:
        if self.error:
            raise SceneError(self.error)
        files = self.files.items()
        versions = {unsigned(file): known or _version(file) for file, known in files}
        return digest({file: version for file, version in versions.items() if version})


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def shown_key(key: str) -> str:
    """An Item's id follows the query of the URL that it was found at, and must outlast it."""
    place, mark, item = key.partition("#")
    if "@" in item and "?" not in place:  # the mark may be part of a password
        return urls.shown(key)
    return urls.shown(place) + mark + urls.shown(item)


def is_signature(parameter: str) -> bool:
    return bool(SIGNATURE.fullmatch(parameter))


def unsigned(source: str) -> str:
    """Without its password and signature, but with any query that says which file it is."""
    if not urls.is_http(source):
        return source
    place, _, query = source.partition("?")
    kept = [pair for pair in query.split("&") if pair and not is_signature(pair.split("=")[0])]
    return urls.shown(place) + "?" * bool(kept) + "&".join(kept)


def _only_repeats(raster: str) -> bool:
    """Whether its `.aux.xml` adds only such things as the statistics that QGIS leaves there."""

    def stated(with_sidecar: bool) -> tuple[Any, ...]:
        with rasterio.Env(GDAL_PAM_ENABLED=with_sidecar), rasterio.open(raster) as file:
            bands = file.descriptions, file.colorinterp, file.scales, file.offsets
            return file.crs, file.transform, len(file.gcps[0]), str(file.nodatavals), bands

    with suppress(RasterioError):
        return stated(True) == stated(False)
    return False


def _version(source: str) -> str:
    if member := urls.MEMBER.fullmatch(source):
        source = member[2]
    if urls.is_remote(source):
        return remote_version(source)
    if source.lower().endswith(".aux.xml") and _only_repeats(source[: -len(".aux.xml")]):
        return ""
    try:
        status = Path(source).stat()
    except OSError:  # opening the scene says what is wrong, if it needs the file at all
        return "missing"
    return f"{status.st_size} {status.st_mtime_ns}"
