"""Searches of a STAC API on loopback, and their pages."""

import json
from pathlib import Path

import pytest

from rsmap.archive.filters import Filters
from rsmap.archive.sources import find_scenes


def page(names, **following):
    item = {"type": "Feature", "properties": {"datetime": "2024-06-01T10:00:00Z"}, "assets": {}}
    features = [item | {"id": name, "collection": "s2"} for name in names]
    links = [{"rel": "next", **following}] if following else []
    return {"type": "FeatureCollection", "features": features, "links": links}


def found(source, **filters):
    return [entry.error or entry.stem for entry in find_scenes([source], Filters(**filters), False)]


def test_a_search_url_keeps_its_query_and_is_narrowed(api):
    api.answer = lambda _: page("ab")
    url = f"{api.url}/search?collections=s2&bbox=1,2,3,4&filter=a%3D%27b%27"
    own = {"collections": "s2", "bbox": "1,2,3,4", "filter": "a='b'", "limit": "100"}
    entries = find_scenes([url], Filters(), False)
    assert [entry.name for entry in entries] == [f"{api.url}#s2/a", f"{api.url}#s2/b"]
    assert found(url, dates="2024-06/..") == ["a", "b"]
    assert [terms for _, terms, _ in api.asked] == [
        own,
        own | {"datetime": "2024-06-01T00:00:00Z/.."},
    ]


def test_a_key_and_a_login_go_with_every_page(api):
    api.answer = lambda terms: (
        page("b") if "token" in terms else page("a", href=f"{api.url}/search?token=2")
    )
    assert found(f"{api.url.replace('//', '//me:word@')}/?api_key=k", dates="2024") == ["a", "b"]
    sent = [(terms["api_key"], "Authorization" in headers) for _, terms, headers in api.asked]
    assert sent == [("k", True)] * 2


def test_a_collection_is_searched_through_its_api(api):
    links = [{"rel": "root", "href": f"{api.url}/"}, {"rel": "items", "href": f"{api.url}/items"}]
    api.documents["/s2"] = {"stac_version": "1", "type": "Collection", "id": "s2", "links": links}
    api.answer = lambda terms: page("a" if terms["collections"] == "s2" else "x")
    assert found(f"{api.url}/s2", dates="2024") == ["a"]


@pytest.mark.parametrize("last", ["", "c"])
def test_empty_pages_are_passed_and_an_endless_search_ends(api, last):
    def answer(terms):
        number = int(terms.get("token", 0))
        names = {0: "a", 1: "", 2: "", 3: "bc"}.get(number, last)
        return page(names, href=f"{api.url}/search?token={number + 1}")

    api.answer = answer
    assert found(api.url, dates="2024") == ["a", "b", "c"]
    Path("saved.json").write_text(json.dumps(answer({})))
    assert found("saved.json") == ["a", "b", "c"]
    assert len(api.asked) < 30


def test_a_link_seen_before_ends_a_search(api):
    api.answer = lambda _: page("a", href=f"{api.url}/search?page=1")
    assert found(api.url, dates="2024") == ["a"]
    assert len(api.asked) == 2


def test_a_next_link_is_sent_with_its_method_body_and_headers(api):
    api.answer = lambda _: page("b")
    link = {"href": f"{api.url}/search", "method": "POST", "body": {"next": 2}}
    Path("saved.json").write_text(json.dumps(page("a", **link, headers={"Search-After": "a"})))
    assert found("saved.json") == ["a", "b"]
    ((method, terms, headers),) = api.asked
    assert (method, terms, headers["Search-After"]) == ("POST", {"next": 2}, "a")


def test_a_link_that_merges_needs_the_first_request(api):
    first = page("a", href=f"{api.url}/search", method="POST", body={"next": 2}, merge=True)
    Path("saved.json").write_text(json.dumps(first))
    error, scene = found("saved.json")
    assert ("needs the first request" in error, scene, api.asked) == (True, "a", [])

    api.documents["/"]["links"][0]["method"] = "POST"
    api.answer = lambda terms: page("b") if "next" in terms else first
    assert found(api.url, dates="2024") == ["a", "b"]
    assert api.asked[1][1] == api.asked[0][1] | {"next": 2}
