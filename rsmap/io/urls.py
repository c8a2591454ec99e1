"""What a source's name says: a local path, a member of a zip or tar, or an HTTP or S3 URL."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from rsmap.core.errors import OptionError
from rsmap.core.secrets import without_secrets

ARCHIVES = {".zip": "zip", ".tar": "tar", ".tar.gz": "tar", ".tgz": "tar"}
MEMBER = re.compile(r"/vsi(zip|tar)/\{(.+)\}/(.+)")


def is_http(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def is_s3(source: str) -> bool:
    return source.lower().startswith("s3://")


def is_remote(source: str) -> bool:
    return is_http(source) or is_s3(source)


def is_local(source: str) -> bool:
    return not (is_remote(source) or source.startswith("/vsi"))


def path_or_url(given: str | os.PathLike[str]) -> str:
    """GDAL's spellings of a URL become the plain one."""
    source = re.sub(r"^/vsicurl(_streaming)?/", "", os.fspath(given))
    source = re.sub(r"^/vsis3(_streaming)?/", "s3://", source)
    if re.match(r"s3://[^/:]*:.*@", source, re.IGNORECASE):
        raise OptionError(
            f"{source} was given with keys in it. Put them in AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY."
        )
    return source


def shown(source: str) -> str:
    """A source's name as it may be printed or stored."""
    if member := MEMBER.fullmatch(source):
        return f"{without_secrets(member[2])}/{member[3]}"
    return without_secrets(source)


def printable(name: str) -> str:
    """Without the bytes of a file's name that are not UTF-8."""
    return re.sub("[\ud800-\udfff]", "_", name)


def file_name(source: str) -> str:
    path = unquote(urlsplit(shown(source)).path) if is_http(source) else shown(source)
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]


def gdal_path(source: str) -> str:
    if is_s3(source):
        return f"/vsis3/{source[5:]}"
    return f"/vsicurl/{source}" if is_http(source) else source


def absolute(source: str) -> str:
    """The same file, whatever the working folder is when it is read."""
    return str(Path(source).absolute()) if Path(source).exists() else source
