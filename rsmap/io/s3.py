"""S3 settings, which GDAL and s3fs must agree on."""

import configparser
import glob
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from rsmap.core.errors import SceneError
from rsmap.io.urls import file_name, is_s3

CREDENTIAL_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
PROFILE_FILES = {
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
    "CPL_AWS_CREDENTIALS_FILE": "~/.aws/credentials",
    "AWS_CONFIG_FILE": "~/.aws/config",
}
PROFILE_CREDENTIALS = (
    "aws_access_key_id",
    "role_arn",
    "credential_process",
    "sso_account_id",
    "login_session",
)
NO_KEYS = (
    " No AWS keys were found, so the request was anonymous. For a private or requester-pays "
    "bucket set AWS_ACCESS_KEY_ID or AWS_PROFILE, or AWS_NO_SIGN_REQUEST=NO to use the machine's "
    "own role."
)


def is_anonymous() -> bool:
    """With no keys, the libraries would ask a cloud's metadata service for some, and then fail."""
    if stated := os.environ.get("AWS_NO_SIGN_REQUEST"):
        return stated.upper() not in ("NO", "FALSE", "OFF", "0")
    return not (any(map(os.environ.get, CREDENTIAL_VARIABLES)) or _profile_has_credentials())


def _profile_has_credentials() -> bool:
    name = os.environ.get("AWS_PROFILE") or os.environ.get("AWS_DEFAULT_PROFILE") or "default"
    paths = {os.environ.get(variable) or usual for variable, usual in PROFILE_FILES.items()}
    profiles = configparser.RawConfigParser(strict=False)
    for path in paths:
        with suppress(configparser.Error, UnicodeError, RuntimeError):
            profiles.read(Path(path).expanduser())
    sections = name, f"profile {name}"
    return any(profiles.has_option(own, key) for own in sections for key in PROFILE_CREDENTIALS)


def advice(url: str) -> str:
    """What to add to the message of a failed read."""
    was_unasked = not os.environ.get("AWS_NO_SIGN_REQUEST")
    return NO_KEYS if is_s3(url) and was_unasked and is_anonymous() else ""


def endpoint() -> str | None:
    """As a URL, from GDAL's setting or the AWS tools' own."""
    names = "AWS_S3_ENDPOINT", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"
    given = next(filter(None, map(os.environ.get, names)), None)
    if given is None or "://" in given:
        return given
    return ("http://" if os.environ.get("AWS_HTTPS", "").upper() == "NO" else "https://") + given


def s3_files() -> Any:
    """An S3 file system with the settings that GDAL reads from the environment."""
    try:
        import s3fs
    except ImportError as error:
        raise SceneError(
            "Folders, batches and STAC Items on S3 need the package s3fs: pip install s3fs."
        ) from error
    return s3fs.S3FileSystem(
        anon=is_anonymous(),
        requester_pays=os.environ.get("AWS_REQUEST_PAYER") == "requester",
        endpoint_url=endpoint(),
        use_listings_cache=False,
        skip_instance_cache=True,
    )


def s3_errors() -> tuple[type[Exception], ...]:
    """s3fs lets some of botocore's errors through, such as that for missing credentials."""
    botocore = sys.modules.get("botocore.exceptions")
    return (OSError, botocore.BotoCoreError, botocore.ClientError) if botocore else (OSError,)


def s3_version(about: dict[str, Any]) -> str:
    return f"{about['size']} {about.get('ETag')}"


def is_s3_folder(url: str) -> bool:
    """A bucket, prefix or glob, and not one file."""
    is_prefix = "/" not in url[5:] or url.endswith(("/", ".SAFE"))
    return is_prefix or glob.has_magic(url) or "." not in file_name(url)
