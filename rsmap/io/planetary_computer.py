"""Signing the Planetary Computer's files, which lie on Azure and need a short-lived token."""

import os
import re
import threading
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from rsmap.io.retries import ReadError

TOKEN_SERVICE = "https://planetarycomputer.microsoft.com/api/sas/v1/token"
UNSIGNED_BLOB = re.compile(r"https?://(\w+)\.blob\.core\.windows\.net/([\w-]+)/[^?]+", re.I)
# Azure's answer to an unsigned request depends on the account's settings, and on its own version.
REFUSALS = 401, 403, 404, 409
MARGIN = timedelta(minutes=2)


class Token(NamedTuple):
    query: str
    expiry: datetime


_tokens: dict[str, Token] = {}
_asking = threading.Lock()


def with_token[T](url: str, read: Callable[[str], T]) -> T:
    """Call `read` with the URL, signed if it needs that.

    A container is first tried unsigned, so the service hears nothing of public data.
    """
    if not (blob := UNSIGNED_BLOB.fullmatch(url)):
        return read(url)
    container = f"{blob[1]}/{blob[2]}"
    token = _tokens.get(container)
    if token and token.expiry - MARGIN < datetime.now(UTC):
        token = _renewed(container, token)
    try:
        return read(f"{url}?{token.query}" if token else url)
    except ReadError as error:
        if error.status not in REFUSALS or (token and error.status == 404):
            raise
        refusal = error
    try:
        token = _renewed(container, token)
    except ReadError as error:
        raise ReadError(f"{refusal}. If it needs signing, {error}", refusal.status) from None
    return read(f"{url}?{token.query}")


def _renewed(container: str, stale: Token | None) -> Token:
    """One thread asks, for all that found the same token wanting."""
    with _asking:
        if _tokens.get(container) is stale:
            _tokens[container] = _ask(container)
        return _tokens[container]


def _ask(container: str) -> Token:
    """The variables are those of Microsoft's own package."""
    from rsmap.io.web import request

    service = os.environ.get("PC_SDK_SAS_URL") or TOKEN_SERVICE
    key = os.environ.get("PC_SDK_SUBSCRIPTION_KEY")
    headers = {"Ocp-Apim-Subscription-Key": key} if key else None
    try:
        answer = request(f"{service.rstrip('/')}/{container}", headers=headers).json()
        return Token(answer["token"], datetime.fromisoformat(answer["msft:expiry"]).astimezone(UTC))
    except ReadError as error:
        cause = str(error)
    except KeyError, TypeError, ValueError:
        cause = "its answer holds none"
    raise ReadError(f"the Planetary Computer gave no token ({cause})")
