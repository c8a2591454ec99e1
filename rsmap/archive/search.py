"""Searching a STAC API, and following the pages of its answer."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from rsmap.archive.entry import digest, is_signature
from rsmap.archive.filters import Filters
from rsmap.core.errors import OptionError, SceneError
from rsmap.io import urls
from rsmap.io.storage import read_bytes, reading
from rsmap.scene.stac import resolve

log = logging.getLogger(__name__)

PAGE = 100
MOST_EMPTY_PAGES = 10
"""In a row. Some servers never drop the link to a next page."""

Document = dict[str, Any]


class Request(NamedTuple):
    url: str
    method: str = "GET"
    body: Document | None = None
    headers: dict[str, str] | None = None


def fetch(request: Request) -> Document:
    if request == Request(request.url) or not urls.is_http(request.url):
        content = read_bytes(request.url)
    else:
        from rsmap.io import web

        with reading(request.url):
            content = web.request(*request).content
    with suppress(ValueError, AttributeError):
        document = json.loads(content)
        if document.get("stac_version") or document.get("type") == "FeatureCollection":
            return document
    raise SceneError(f"{urls.shown(request.url)} is not a STAC catalogue, API or Item.")


def links(document: Document, *relations: str) -> list[Document]:
    listed = document.get("links") or ()
    return [link for link in listed if link.get("rel") in relations and link.get("href")]


def follow(link: Document, base: str) -> str:
    """A link's URL. On the same server it keeps the login and the key that `base` has."""
    url = resolve(link["href"], base)
    if not (urls.is_http(url) and urls.is_http(base)):
        return url
    here, there = urlsplit(base), urlsplit(url)
    if (there.scheme, there.netloc) != (here.scheme, here.netloc.rpartition("@")[2]):
        return url
    url = there._replace(netloc=here.netloc).geturl()
    keys = {name: value for name, value in parse_qsl(here.query) if "key" in name.lower()}
    return _with_defaults(url, keys)


def pages(request: Request, page: Document) -> Iterator[tuple[str, Document]]:
    """The answer to a request and the pages that follow it, each with its URL."""
    asked, found, empty = {digest(request)}, set[str](), 0
    while True:
        yield request.url, page
        if not (following := links(page, "next")):
            return
        before = len(found)
        found.update(_contents(page))
        empty = 0 if len(found) > before else empty + 1
        if empty == MOST_EMPTY_PAGES:
            log.warning("Stopped at %s after %d pages with nothing new.", request.url, empty)
            return
        request = _next_request(following[0], request)
        if digest(request) in asked:
            return
        asked.add(digest(request))
        page = fetch(request)


def _contents(page: Document) -> Iterator[str]:
    for item in page.get("features") or ():
        yield f"{item.get('collection')}/{item.get('id')}" if isinstance(item, dict) else ""
    yield from (link["href"] for link in links(page, "item", "child"))


def _next_request(link: Document, last: Request) -> Request:
    method = str(link.get("method") or "GET").upper()
    body, headers = link.get("body") if method == "POST" else None, link.get("headers")
    if link.get("merge") and method == "POST":
        if last.body is None:
            raise SceneError(
                f"{urls.shown(last.url)} is one page of a search, and its link to the next needs "
                "the first request, which it does not hold. Give the STAC API itself, with "
                "--collection, --aoi and --dates."
            )
        body = last.body | (body or {})
    if link.get("merge"):
        headers = (last.headers or {}) | (headers or {})
    flat = {n: ", ".join(v) if isinstance(v, list) else v for n, v in (headers or {}).items()}
    return Request(follow(link, last.url), method, body, flat or None)


def has_own_query(url: str) -> bool:
    """Whether a URL is a whole search, and more than the place to send one."""
    names = [name for name, _ in parse_qsl(urlsplit(url).query)]
    return any(not is_signature(name) and "key" not in name.lower() for name in names)


def narrowed_search(url: str, filters: Filters) -> Request:
    """The user's own search, with the options that it leaves open. `Filters` applies the rest."""
    terms = _terms(filters.collections, filters)
    if "intersects" in dict(parse_qsl(urlsplit(url).query)):  # a search may not have both
        terms.pop("bbox", None)
    return Request(_with_defaults(url, terms))


def new_search(url: str, api: Document, collections: Sequence[str], filters: Filters) -> Request:
    """A search of the API whose landing page is `api`, or of a collection's `items`."""
    if filters.aoi is None and filters.dates is None:
        raise OptionError(f"A search of {urls.shown(url)} needs --aoi or --dates.")
    offered = links(api, "search") or links(api, "items")
    offered = [link for link in offered if "json" in (link.get("type") or "json")]
    if not offered:
        raise SceneError(f"{urls.shown(url)} offers no search of its Items.")
    terms = _terms(collections if offered[0]["rel"] == "search" else (), filters)
    by_post = next((link for link in offered if link.get("method") == "POST"), None)
    if by_post is None:
        return Request(_with_defaults(follow(offered[0], url), terms))
    can_query = any(str(name).endswith("item-search#query") for name in api.get("conformsTo", ()))
    if filters.max_cloud is not None and can_query:
        terms["query"] = {"eo:cloud_cover": {"lte": filters.max_cloud}}
    return Request(follow(by_post, url), "POST", terms)


def _terms(collections: Sequence[str], filters: Filters) -> Document:
    terms: Document = {"limit": PAGE}
    if collections:
        terms["collections"] = list(collections)
    if filters.aoi is not None:
        terms["bbox"] = filters.bbox()
    if filters.dates is not None:
        first, last = filters.days
        start = ".." if first == date.min else f"{first}T00:00:00Z"
        end = ".." if last == date.max else f"{last}T23:59:59Z"
        terms["datetime"] = f"{start}/{end}"
    return terms


def _with_defaults(url: str, terms: Document) -> str:
    """With the terms that its query lacks. What it has stays as it was written."""
    parts = urlsplit(url)
    present = dict(parse_qsl(parts.query))
    added = {
        name: ",".join(map(str, value)) if isinstance(value, list) else value
        for name, value in terms.items()
        if name not in present
    }
    query = "&".join(filter(None, [parts.query, urlencode(added, safe=",:/", quote_via=quote)]))
    return parts._replace(query=query).geturl()
