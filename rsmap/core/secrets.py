"""Hiding passwords, tokens and signatures. Every error and log record passes through here."""

import re
from contextlib import suppress
from typing import Any

SECRETS = re.compile(
    r"""
      (?: (?<=://) | (?<=:///) | (?<=\w\w:[/\\]) )  # a login, also once it is taken for a path
      (?: [^/\\\s?]* @ | [^/\\\s:\[]* : (?!\d*[/\\?]) \S*? @ )  # its password may hold / or ?
    | (?<![^\s'"(=]) [\w.%+-]+ : [^/\\\s]+ @  # the same with no scheme, as proxies are written
    | (?<!\[) \? [^\s'"]* = \S*? (?= [.,:;]\s | ['"] [\s.,:;)\]}] | ['"]?$ | \s )  # a query
    | \| credential: [^|\s'"]*  # in a QGIS layer's source
    | (?<=\bpassword=) (?: '[^']*' | [^\s'"]+ )  # in a database's connection string
    | (?<=authorization:) .+ | (?<=security-token:) .+  # headers, which debug logs show
    """,
    re.VERBOSE | re.IGNORECASE,
)
BARE_QUERY = re.compile(r"""(https?:[/\\][^\s?]*)\?[^\s'"]*""", re.IGNORECASE)
# rsmap, and the libraries that it hands URLs to.
LOGGERS = {"rsmap", "rasterio", "pyogrio", "urllib3", "distributed", "fsspec", "s3fs", "botocore"}


def without_secrets(text: str) -> str:
    """Any text, with the logins and queries of its URLs cut out."""
    return BARE_QUERY.sub(r"\1", SECRETS.sub("", text))


def hide_in_error(error: BaseException | None) -> None:
    """Rewrite an error and all its causes in place, since a traceback shows each of them."""
    seen, waiting = set(), [error]
    while waiting:
        if (error := waiting.pop()) is None or id(error) in seen:
            continue
        seen.add(id(error))
        with suppress(AttributeError):  # GDAL's errors make theirs from their attributes
            error.args = tuple(map(_hidden, error.args))
        vars(error).update({name: _hidden(value) for name, value in vars(error).items()})
        if isinstance(error, OSError):
            for name in ("strerror", "filename", "filename2"):
                if (value := getattr(error, name)) is not None:
                    setattr(error, name, _hidden(value))
        held = [value for value in error.args if isinstance(value, BaseException)]
        waiting += [error.__cause__, error.__context__, *held]


def _hidden(value: Any) -> Any:
    return without_secrets(value) if isinstance(value, str) else value


def hide_in_logs() -> None:
    """Clean records as they are made: a filter would miss child loggers and others' handlers."""
    import logging

    make_record = logging.getLogRecordFactory()

    def make_clean_record(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record = make_record(*arguments, **keywords)
        if str(record.name).partition(".")[0] in LOGGERS:
            try:
                message = record.getMessage()
            except TypeError, ValueError:  # an invalid call, which logging reports by itself
                return record
            if (clean := without_secrets(message)) != message:
                record.msg, record.args = clean, ()
            if record.exc_info:
                traceback = logging.Formatter().formatException(record.exc_info)
                if (clean := without_secrets(traceback)) != traceback:
                    record.exc_info, record.exc_text = None, clean
        return record

    logging.setLogRecordFactory(make_clean_record)
