"""The Items of a static STAC catalogue, or of a search of a STAC API."""

import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import chain, starmap
from pathlib import Path

from rsmap.archive.entry import Entry, digest, shown_key, unsigned
from rsmap.archive.filters import Filters
from rsmap.archive.search import (
    Document,
    Request,
    fetch,
    follow,
    has_own_query,
    links,
    narrowed_search,
    new_search,
    pages,
)
from rsmap.core.choices import CATALOGUES, catalogue_named
from rsmap.core.errors import SceneError
from rsmap.io import urls
from rsmap.scene.find import safe_stem
from rsmap.scene.stac import PackedItem, resolve

USUAL_COLLECTION = "sentinel-2-l2a"
READERS = 16
MOST_DOCUMENTS = 1_000_000
# The Item's properties that bear on its map, or that say that its files were made again.
VERSIONED = (
    "updated",
    "s2:processing_baseline",
    "processing:version",
    "earthsearch:boa_offset_applied",
)


def is_stac_file(path: str) -> bool:
    with suppress(OSError):
        return path.lower().endswith("json") and b'"stac_version"' in Path(path).read_bytes()
    return False


def with_usual_collection(source: str, filters: Filters) -> Filters:
    """The catalogues that have names hold much else, and are searched for Sentinel-2."""
    is_known = (catalogue_named(source) or source.rstrip("/")) in CATALOGUES.values()
    if is_known and not filters.collections:
        return replace(filters, collections=[USUAL_COLLECTION])
    return filters


def entries(source: str, filters: Filters) -> Iterator[Entry]:
    if urls.is_http(source) and urls.file_name(source) == "search":
        search, source = source, re.sub(r"/search/?(?=\?|$)", "", source, count=1)
        if has_own_query(search):
            # An Item has one result, whichever search of that API finds it.
            return _found(narrowed_search(search, filters), source.partition("?")[0], filters)
    document = fetch(Request(source))
    if not links(document, "search", "items"):
        return _walk(source, document, filters)
    if document.get("type") != "Collection":
        return _found(new_search(source, document, filters.collections, filters), source, filters)
    root = next((follow(link, source) for link in links(document, "root")), source)
    api = document if root == source else fetch(Request(root))
    searched = (root, api) if links(api, "search") else (source, document)
    return _found(new_search(*searched, [document["id"]], filters), root, filters)


def _found(search: Request, api: str, filters: Filters) -> Iterator[Entry]:
    for url, page in pages(search, fetch(search)):
        for item in page.get("features") or ():
            own = links(item, "self") if isinstance(item, dict) else []
            base = follow(own[0], url) if own else url
            yield from _entry(item, base, api.rstrip("/"), filters)


def _walk(source: str, document: Document, filters: Filters) -> Iterator[Entry]:
    """A level of the tree at a time. A document that cannot be read is a failed scene."""
    seen = {unsigned(source)}
    level: Iterable[tuple[str, Document | SceneError]] = [(source, document)]
    pool = ThreadPoolExecutor(READERS)
    try:
        while True:
            linked = []
            for url, page in chain.from_iterable(starmap(_pages_or_error, level)):
                if isinstance(page, SceneError):
                    yield Entry(unsigned(url), safe_stem(urls.file_name(url)), error=str(page))
                    continue
                for item in page.get("features") or [page] * (page.get("type") == "Feature"):
                    yield from _entry(item, url, url if item is page else source, filters)
                for child in (follow(link, url) for link in links(page, "item", "child")):
                    if unsigned(child) not in seen:
                        seen.add(unsigned(child))
                        linked.append(child)
            if not linked:
                return
            if len(seen) > MOST_DOCUMENTS:
                raise SceneError(f"{urls.shown(source)} is too large. Give a part of it.")
            level = zip(linked, pool.map(_read_or_error, linked), strict=True)
    finally:
        pool.shutdown(cancel_futures=True)


def _read_or_error(url: str) -> Document | SceneError:
    try:
        return fetch(Request(url))
    except SceneError as error:
        return error


def _pages_or_error(
    url: str, first: Document | SceneError
) -> Iterator[tuple[str, Document | SceneError]]:
    try:
        yield from [(url, first)] if isinstance(first, SceneError) else pages(Request(url), first)
    except SceneError as error:
        yield url, error


def _entry(item: Document, base: str, source: str, filters: Filters) -> Iterator[Entry]:
    """`base` is what its links are relative to, and `source` what it was found in."""
    try:
        key = f"{unsigned(source)}#{item.get('collection') or ''}/{item['id']}".replace("#/", "#")
        stem = safe_stem(str(item["id"]))
        if not filters.passes(item) or "rsmap:version" in item["properties"]:
            return
        hrefs = {name: resolve(asset["href"], base) for name, asset in item["assets"].items()}
        assets = {
            name: {k: v for k, v in item["assets"][name].items() if k != "alternate"}
            | {"href": unsigned(href)}
            for name, href in hrefs.items()
        }
        stated = digest([assets, [item["properties"].get(name) for name in VERSIONED]])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"An Item in {urls.shown(source)} is invalid ({error!r})."
        yield Entry(f"{unsigned(source)}#{digest(item)[:8]}", "item", error=cause)
        return
    # Asking after each remote asset would take longer than the rest of a rerun.
    files = {href: "" for href in hrefs.values() if not urls.is_remote(href)}
    packed = PackedItem.of(item, base, shown_key(key), stem)
    yield Entry(key, stem, packed, files | {"item": stated})
