"""The Items of a static STAC catalogue, or of a search of a STAC API."""

import json
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

from rsmap.archive.entry import Entry, digest, unsigned
from rsmap.archive.filters import Filters
from rsmap.core.errors import OptionError, SceneError
from rsmap.io import urls
from rsmap.scene.find import safe_stem
from rsmap.scene.stac import PackedItem, resolve

READERS = 16
PAGE = 100
MOST_DOCUMENTS = 1_000_000
# The Item's properties that bear on its map, or that say that its files were made again.
VERSIONED = (
    "updated",
    "s2:processing_baseline",
    "processing:version",
    "earthsearch:boa_offset_applied",
)

Document = dict[str, Any]


def is_stac_file(path: str) -> bool:
    with suppress(OSError):
        return path.lower().endswith("json") and b'"stac_version"' in Path(path).read_bytes()
    return False


def entries(address: str, filters: Filters) -> Iterator[Entry]:
    if urls.file_name(address) == "search" and address.lower().startswith("http"):
        address = "".join(address.rsplit("/search", 1))
    document = _read(address)
    if _links(document, "search", "items"):
        is_part = document.get("type") == "Collection"
        root = next(iter(_links(document, "root") * is_part), address)
        for item in _searched(root, [document["id"]] if is_part else filters.collections, filters):
            base = next(iter(_links(item, "self")), root)
            yield from _entry(item, base, root.rstrip("/"), filters)
        return
    seen, level = {unsigned(address)}, [(address, document)]
    with ThreadPoolExecutor(READERS) as pool:
        while level:
            linked = []
            for at, found in level:
                if isinstance(found, SceneError):
                    yield Entry(unsigned(at), safe_stem(urls.file_name(at)), fault=str(found))
                    continue
                for item in found.get("features") or [found] * (found.get("type") == "Feature"):
                    yield from _entry(item, at, at if item is found else address, filters)
                for link in (resolve(href, at) for href in _links(found, "item", "child", "next")):
                    if unsigned(link) not in seen:
                        seen.add(unsigned(link))
                        linked.append(link)
            if len(seen) > MOST_DOCUMENTS:
                raise SceneError(f"{urls.shown(address)} is too large. Give a part of it.")
            level = zip(linked, pool.map(_read_or_fault, linked), strict=True) if linked else []  # type: ignore[assignment]


def _searched(address: str, collections: Sequence[str], filters: Filters) -> Iterator[Document]:
    import pystac_client
    from pystac_client.stac_api_io import StacApiIO

    if filters.aoi is None and filters.dates is None:
        raise OptionError(f"A search of {urls.shown(address)} needs --aoi or --dates.")
    try:
        io = StacApiIO(max_retries=urls.retries(), timeout=urls.TIMEOUT_SECONDS)
        api = pystac_client.Client.open(address, stac_io=io, timeout=urls.TIMEOUT_SECONDS)
        asks_cloud = filters.max_cloud is not None and api.conforms_to("QUERY")
        days = [".." if day in (date.min, date.max) else day.isoformat() for day in filters.days]
        yield from api.search(
            collections=list(collections) or None,
            bbox=None if filters.aoi is None else filters.bbox(),
            datetime=filters.dates and "/".join(days),
            query={"eo:cloud_cover": {"lte": filters.max_cloud}} if asks_cloud else None,
            limit=PAGE,
        ).items_as_dicts()
    except OptionError:
        raise
    except Exception as error:  # its errors share no root
        cause = urls.shown(str(error))[:300].rstrip(".")
        raise SceneError(f"The search of {urls.shown(address)} failed: {cause}.") from None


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
        fault = f"An Item in {urls.shown(source)} is faulty ({error!r})."
        yield Entry(f"{unsigned(source)}#{digest(item)[:8]}", "item", fault=fault)
        return
    # Asking after each remote asset would take longer than the rest of a rerun.
    files = {href: "" for href in hrefs.values() if not urls.is_remote(href)}
    packed = PackedItem.of(item, base, urls.shown(key), stem)
    yield Entry(key, stem, packed, files | {"item": stated})


def _read(address: str) -> Document:
    with suppress(ValueError, AttributeError):
        document = json.loads(urls.read_bytes(address))
        if "stac_version" in document or document.get("type") == "FeatureCollection":
            return document
    raise SceneError(f"{urls.shown(address)} is not a STAC catalogue, API or Item.")


def _read_or_fault(address: str) -> Document | SceneError:
    try:
        return _read(address)
    except SceneError as error:
        return error


def _links(document: Document, *relations: str) -> list[str]:
    links = document.get("links") or ()
    return [link["href"] for link in links if link.get("rel") in relations and link.get("href")]
