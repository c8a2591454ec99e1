"""STAC, HTTP and S3, against servers that the tests start on loopback."""

import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pystac
import pytest
import shapely
from helpers import landscape, read, shifted, statuses, write_scene
from servers import SECRET

from rsmap.archive.filters import Filters
from rsmap.archive.sources import find_scenes
from rsmap.core.errors import OptionError, SceneError

HERE, ELSEWHERE = (9, 49.6, 9.1, 49.7), (20, 40, 21, 41)
ITEMS = [
    ("a", "2024-05-01", 5, HERE),
    ("b", "2024-06-01", 0, HERE),
    ("c", "2024-09-30", 20, HERE),
    ("cloudy", "2024-06-01", 80, HERE),
    ("late", "2024-10-01", 5, HERE),
    ("far", "2024-06-01", 5, ELSEWHERE),
]
FILTERS = {"aoi": "8.9,49.5,9.2,49.8", "dates": "2024-05/2024-09", "max_cloud": 20}


def items(href):
    for number, (name, day, cloud, box) in enumerate(ITEMS):
        if not Path(f"{name}.tif").exists():
            write_scene(f"{name}.tif", landscape(40, 40, seed=number), transform=shifted(number))
        when = datetime.fromisoformat(day).replace(hour=10, tzinfo=UTC)
        outline = shapely.box(*box).__geo_interface__
        item = pystac.Item(name, outline, list(box), when, {"eo:cloud_cover": cloud})
        item.add_asset("image", pystac.Asset(href(name), media_type=pystac.MediaType.COG))
        yield item


class Api(BaseHTTPRequestHandler):
    """Answers a search with every Item, two to a page, and signs their URLs afresh."""

    def do_GET(self):
        conforms = [
            f"https://api.stacspec.org/v1.0.0/{part}"
            for part in ("core", "item-search", "item-search#query")
        ]
        search = {
            "rel": "search",
            "href": f"{self.server.url}/search",
            "type": "application/geo+json",
            "method": "POST",
        }
        self.answer(
            pystac.Catalog("api", "an API").to_dict() | {"conformsTo": conforms, "links": [search]}
        )

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.asked.append(asked)
        if len(self.server.asked) == 2:
            return self.send_error(503)
        found = items(
            lambda name: f"{self.server.files}/{name}.tif?sig={SECRET}{len(self.server.asked)}"
        )
        first = asked.get("token", 0)
        features = [item.to_dict() | {"collection": "s2"} for item in found][first : first + 2]
        body = asked | {"token": first + 2}
        links = [
            {"rel": "next", "href": f"{self.server.url}/search", "method": "POST", "body": body}
        ]
        return self.answer(
            {"type": "FeatureCollection", "features": features, "links": links[: first < 4]}
        )

    def answer(self, document):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def api(server):
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as api:
        api.url, api.files, api.asked = f"http://127.0.0.1:{api.server_port}", server.url, []
        threading.Thread(target=api.serve_forever, args=[0.01]).start()
        yield api
        api.shutdown()


def holds_no_secret(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    return files and not any(SECRET.encode() in path.read_bytes() for path in files)


def test_a_search_is_paged_and_filtered_and_fresh_signatures_are_no_change(batch, api, map_of):
    archive = batch(api.url, collections="s2", **FILTERS)
    assert [row.record.stem for row in archive.rows] == ["a", "b", "c"]
    assert archive.summary().acquired[0] == "2024-05-01T10:00:00+00:00"
    assert api.asked[0] == {
        "bbox": pytest.approx([8.9, 49.5, 9.2, 49.8]),
        "datetime": "2024-05-01T00:00:00Z/2024-09-30T23:59:59Z",
        "collections": ["s2"],
        "query": {"eo:cloud_cover": {"lte": 20}},
        "limit": 100,
    }
    assert np.array_equal(read(next(Path("out").glob("b-*/b_landcover.tif"))), map_of("b.tif"))
    again = batch(f"{api.url}/search", collections="s2", **FILTERS)
    assert (statuses(again), any(row.is_new for row in again.rows)) == (["done"] * 3, False)
    assert holds_no_secret("out")
    with pytest.raises(OptionError, match="needs --aoi or --dates"):
        batch(api.url)
    with pytest.raises(SceneError, match="no Item that passes"):
        batch(api.url, dates="1999")


def test_a_static_catalogue_on_disk_and_on_a_server(batch, server):
    catalogue, child = pystac.Catalog("all", "all"), pystac.Catalog("part", "part")
    catalogue.add_child(child)
    child.add_items(items(lambda name: f"../../../{name}.tif"))
    catalogue.normalize_and_save("stac", pystac.CatalogType.SELF_CONTAINED)
    Path("stac/part/b/b.json").write_text("{")
    for number, root in enumerate(("stac", f"{server.url}/stac")):
        archive = batch(f"{root}/catalog.json", output=str(number), merge=False, **FILTERS)
        assert statuses(archive) == ["done", "failed", "done"]
    write_scene("a.tif", landscape(50, 50))
    again = batch("stac/catalog.json", output="0", merge=False, **FILTERS)
    assert [row.is_new for row in again.rows] == [1, 0, 0]


def test_a_failed_read_is_a_failed_scene_and_a_replaced_file_is_a_change(batch, server):
    write_scene("a.tif", landscape(200, 200))
    server.fail([503] * 200, from_byte=20_000)
    assert statuses(batch(f"{server.url}/a.tif?X-Amz-Signature={SECRET}")) == ["failed"]
    assert not list(Path("out").glob("a-*"))
    assert holds_no_secret("out")
    server.fail([503, "drop"], from_byte=20_000)
    assert batch(f"{server.url}/a.tif?X-Amz-Signature=1").rows[0].is_new
    assert not batch(f"{server.url}/a.tif?X-Amz-Signature=2").rows[0].is_new
    write_scene("a.tif", landscape(200, 200, seed=1))
    assert batch(f"{server.url}/a.tif?X-Amz-Signature=2").rows[0].is_new


def test_repeated_refusals_stop_the_run(batch, server):
    Path("list.txt").write_text("\n".join(f"{server.url}/{n}.tif" for n in range(200)))
    server.fail([403] * 500)
    for number in range(200):
        Path(f"{number}.tif").write_text("never read")
    first = batch("list.txt")
    assert "403" in first.stopped
    assert len(server.take_requests()) < 50
    # What failed comes last the next time, so that it cannot hold back the rest.
    assert not {row.scene for row in first.failed} & {row.scene for row in batch("list.txt").failed}


def test_sources_and_results_on_s3(batch, s3, server, monkeypatch, map_of):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.upstream)
    for number, name in enumerate("ab"):
        s3.put(
            write_scene(f"{name}.tif", landscape(60, 150), transform=shifted(number)),
            f"scenes/in/{name}.tif",
        )

    s3.pipe({"scenes/in/.trash/c.tif": b"old", "scenes/inner.txt": b"other"})
    for source in ("s3://scenes/i*", "s3://scenes/**/*.tif", "s3://scenes/in"):
        assert [entry.stem for entry in find_scenes([source], Filters(), False)] == ["a", "b"]
    with pytest.raises(SceneError, match="No file is under"):
        batch("a.tif", "s3://scenes/typo/")

    def run(**options):
        return batch("s3://scenes", output="s3://scenes/maps", **options)

    archive = run()
    assert statuses(archive) == ["done"] * 2
    s3.get(archive.maps[0], "mosaic.tif")
    assert np.array_equal(read("mosaic.tif"), np.hstack([map_of("a.tif")] * 2))
    assert b"forest_ha" in s3.cat("scenes/maps/summary.csv")

    s3.pipe(f"scenes/maps/{archive.rows[0].folder}/a_areas.csv", b"mine")
    assert statuses(run()) == ["edited", "done"]
    s3.put(write_scene("a.tif", landscape(60, 150, seed=5)), "scenes/in/a.tif")
    assert [row.is_new for row in run().rows] == [True, False]
    assert list(s3.cat("scenes/maps/edited/*/a_areas.csv").values()) == [b"mine"]
