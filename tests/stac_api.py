"""A STAC API on loopback whose replies have the shape of Earth Search's or of the Planetary
Computer's. Its Items' files lie in the folder `bands`, which `servers.Server` serves."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pyproj
import shapely
from affine import Affine
from helpers import CORNER, UTM, counts, write_raster

COG = "image/tiff; application=geotiff; profile=cloud-optimized"
TEN_METRES = {"B04": "red", "B03": "green", "B02": "blue", "B08": "nir"}
TWENTY_METRES = {"B05": "rededge1", "B06": "rededge2", "B07": "rededge3"}
TWENTY_METRES |= {"B11": "swir16", "B12": "swir22"}
UNUSED = {"B01": "coastal", "B8A": "nir08", "B09": "nir09", "AOT": "aot", "WVP": "wvp"}
PAGE = 4


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, api = urlsplit(self.path), self.server
        terms = dict(parse_qsl(url.query))
        terms |= json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        if url.path not in api.documents:
            api.asked.append((self.command, terms, self.headers))
        answer = api.documents.get(url.path) or api.answer(terms)
        self.send_response(answer if isinstance(answer, int) else 200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    """`documents` has replies by their paths, and `answer(terms)` gives others, or a status."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as api:
        api.url, api.asked = f"http://127.0.0.1:{api.server_port}", []
        search = {"rel": "search", "href": f"{api.url}/search"}
        api.documents = {"/": {"stac_version": "1.0.0", "links": [search]}}
        threading.Thread(target=api.serve_forever, args=[0.01]).start()
        yield api
        api.shutdown()


class Catalogue:
    """`errors` has a status, or None, for each search to come."""

    def __init__(self, api, files_url, kind="earth-search"):
        self.api, self.files_url, self.items, self.errors = api, files_url, [], []
        self.is_earth_search = kind == "earth-search"
        self.link = {"type": "application/geo+json", "href": f"{api.url}/search"}
        api.answer = self.search
        api.documents["/"] = {
            "type": "Catalog",
            "stac_version": "1.0.0",
            "conformsTo": ["https://api.stacspec.org/v1.0.0/item-search#query"],
            "links": [self.link | {"rel": "search", "method": how} for how in ("GET", "POST")],
        }

    def search(self, terms):
        if self.errors and (status := self.errors.pop(0)):
            return status
        first, last = terms["datetime"].split("/")
        found = [
            item
            for item in sorted(self.items, key=lambda item: item["properties"]["datetime"])[::-1]
            if first <= item["properties"]["datetime"] <= last
            and item["collection"] in terms.get("collections", [item["collection"]])
            and shapely.geometry.shape(item["geometry"]).intersects(
                shapely.box(*terms.get("bbox", (-180, -90, 180, 90)))
            )
        ]
        key = "next" if self.is_earth_search else "token"
        start = int(terms.get(key, "next:0").removeprefix("next:"))
        body = terms | {key: f"next:{start + PAGE}"}
        following = self.link | {"rel": "next", "method": "POST", "body": body}
        page = {"type": "FeatureCollection", "features": found[start : start + PAGE]}
        if self.is_earth_search:
            following["merge"] = False
            page |= {"numberMatched": len(found), "numberReturned": len(page["features"])}
        return page | {"links": [following] * (start + PAGE < len(found))}

    def add(self, day, codes, cloud=np.s_[:0], stated=5, tile="32UNA", left=0):
        """Writes an Item's files. `left` is the column of CORNER's grid at which it starts."""
        item = self.describe(day, codes.shape, stated, tile, left)
        pixels, quality = counts(codes, 4), np.full(codes.shape, 4, np.uint8)
        pixels[:, *np.index_exp[cloud]], quality[cloud] = 6000, 9
        pixels += np.uint16(0 if self.is_earth_search else 1000)
        planes = dict(zip(TEN_METRES, pixels, strict=True)) | {"SCL": quality[::2, ::2]}
        for band, plane in (planes | dict.fromkeys(TWENTY_METRES, pixels[0, ::2, ::2])).items():
            size = Affine.scale(len(codes) // len(plane))
            corner = CORNER @ Affine.translation(left, 0) @ size
            write_raster(Path("bands", f"{item['id']}_{band}.tif"), plane, transform=corner)
        return item

    def describe(self, day, shape, stated=5, tile="32UNA", left=0):
        compact = day.replace("-", "")
        name = f"S2B_{tile}_{compact}_0_L2A"
        properties = {"datetime": f"{day}T10:26:41.024000Z", "eo:cloud_cover": stated}
        properties |= {"platform": "sentinel-2b", "s2:processing_baseline": "05.10"}
        if self.is_earth_search:
            properties["earthsearch:boa_offset_applied"] = True
        else:
            name = f"S2B_MSIL2A_{compact}T102559_R108_T{tile}_{compact}T151205"
        assets = {}
        for band, common in (TEN_METRES | TWENTY_METRES | UNUSED | {"SCL": "scl"}).items():
            asset = {"href": f"{self.files_url}/bands/{name}_{band}.tif", "type": COG}
            asset |= {"gsd": 10 if band in TEN_METRES else 20, "roles": ["data"]}
            if band.startswith("B"):
                kind = "rededge" if "edge" in common else common
                asset["eo:bands"] = [{"name": band, "common_name": kind}]
            if self.is_earth_search:
                scaling = {"scale": 0.0001, "offset": -0.1} if band.startswith("B") else {}
                assets[common] = asset | {"raster:bands": [{"nodata": 0, **scaling}]}
                unread = {"href": asset["href"].replace(".tif", ".jp2"), "type": "image/jp2"}
                assets[f"{common}-jp2"] = assets[common] | unread
            else:
                assets[band] = asset
        assets["visual"] = {"href": f"{self.files_url}/TCI.tif", "type": COG, "roles": ["visual"]}
        outline = shapely.box(*CORNER @ (left, shape[0]), *CORNER @ (left + shape[1], 0))
        to_degrees = pyproj.Transformer.from_crs(UTM, 4326, always_xy=True).transform
        outline = shapely.transform(outline, to_degrees, interleaved=False)
        item = {"type": "Feature", "stac_version": "1.0.0", "id": name, "bbox": outline.bounds}
        item |= {"collection": "sentinel-2-l2a", "geometry": shapely.geometry.mapping(outline)}
        self.items.append(item | {"properties": properties, "assets": assets, "links": []})
        return self.items[-1]
