"""The output folder: what rsmap may replace in it, and moving a finished result into it."""

import hashlib
import json
import logging
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rsmap.core.choices import PolygonFormat
from rsmap.core.errors import OutputError
from rsmap.io.content import content_digest, holds_only_statistics
from rsmap.io.publish import check_closed, check_not_input, move_aside, move_into_place
from rsmap.io.signatures import is_map

log = logging.getLogger(__name__)

LAYER = "landcover"
VERSION_PROPERTY = "rsmap:version"
DIGESTS_PROPERTY = "rsmap:digests"
"""Of each file's content, by its name, to know later whether it was edited."""
# What GDAL and QGIS leave beside a raster, and would show in place of the new pixels.
DERIVED = (".ovr", ".aux.xml")


class OutputFolder:
    def __init__(
        self,
        folder: Path,
        stem: str,
        polygon_format: PolygonFormat | None,
        overwrite: bool,
        inputs: Collection[Path] = (),
        probabilities: bool = False,
        count: bool = False,
    ) -> None:
        self.folder, self.stem, self.overwrite, self.inputs = folder, stem, overwrite, inputs
        # In the order of publishing. The Item is last: it marks the result as whole.
        endings = {
            "landcover": "landcover.tif",
            "attributes": "landcover.tif.aux.xml",
            "style": "landcover.qml",
            "confidence": "confidence.tif",
        }
        if probabilities:
            endings["probabilities"] = "probabilities.tif"
        if count:
            endings["count"] = "count.tif"
        if polygon_format:
            endings["polygons"] = f"polygons.{polygon_format}"
        if polygon_format not in (None, "gpkg"):
            endings["polygon_style"] = "polygons.qml"
        endings |= {"areas": "areas.csv", "report": "report.html", "item": "item.json"}
        self.paths = {role: folder / f"{stem}_{ending}" for role, ending in endings.items()}

    def check(self) -> list[Path]:
        """Refuse to replace what must not be. Returns the files of the earlier result."""
        if self.folder.is_file():
            raise OutputError(f"{self.folder} is a file. Give -o a folder.")
        present = [path for path in self.paths.values() if os.path.lexists(path)]
        if present and not self.overwrite:
            raise OutputError(f"{present[0]} exists. Pass --overwrite to replace it, or change -o.")
        earlier = self._earlier_result() if present else []
        if foreign := [path for path in present if path not in earlier]:
            raise OutputError(
                f"{foreign[0]} is not from rsmap, so --overwrite leaves it. Move it, or change -o."
            )
        for path in earlier:
            check_not_input(path, self.inputs)
            check_closed(path)
        return earlier

    def publish(self, staging: Path) -> None:
        """An earlier result is replaced, or moved aside whole if it may hold the user's work."""
        staged = {staging / path.name: path for path in self.paths.values()}
        _record_digests(staging / self.paths["item"].name, list(staged))
        earlier = self.check()  # a long run gives others time to write here
        beside = (Path(f"{p}{end}") for p in earlier if p.suffix == ".tif" for end in DERIVED)
        derived = [path for path in beside if path.is_file() and path not in earlier]
        if cause := self._reason_to_keep(earlier, derived):
            aside = move_aside([*derived, *reversed(earlier)], self.stem)
            log.warning("%s, so the earlier result is now in %s.", cause, aside)
        move_into_place(staging, staged, [*derived, *earlier])

    def _reason_to_keep(self, earlier: list[Path], derived: list[Path]) -> str | None:
        if added := [path for path in derived if not holds_only_statistics(path)]:
            return f"{added[0].name} was added"
        item = self._item()
        recorded = item.get("properties", {}).get(DIGESTS_PROPERTY)
        if earlier and not isinstance(recorded, Mapping):
            return "There is no record to tell whether its files were edited"
        for path in earlier:
            digest = _item_digest(item) if path == self.paths["item"] else content_digest(path)
            if digest != recorded.get(path.name):
                return f"{path.name} was edited"
        return None

    def _item(self) -> dict[str, Any]:
        """Empty unless rsmap wrote it."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            item = json.loads(self.paths["item"].read_bytes())
            if item["properties"][VERSION_PROPERTY]:
                return item
        return {}

    def _earlier_result(self) -> list[Path]:
        """The files that its Item lists; or, if it was cut off before the Item, by their names."""
        with suppress(KeyError, TypeError, AttributeError):
            names = [Path(asset["href"]).name for asset in self._item()["assets"].values()]
            listed = [self.folder / name for name in names if name.startswith(f"{self.stem}_")]
            return [path for path in dict.fromkeys([*listed, self.paths["item"]]) if path.is_file()]
        if self.paths["landcover"].is_file() and is_map(self.paths["landcover"]):
            return [path for path in self.paths.values() if path.is_file()]
        return []


def _record_digests(item_path: Path, files: list[Path]) -> None:
    item = json.loads(item_path.read_bytes())
    item["properties"][DIGESTS_PROPERTY] = {
        path.name: _item_digest(item) if path == item_path else content_digest(path)
        for path in files
    }
    item_path.write_text(json.dumps(item, indent=2), "utf-8")


def _item_digest(item: dict[str, Any]) -> str:
    """Apart from its id and links, which joining a catalogue changes."""
    properties = item["properties"] | {DIGESTS_PROPERTY: None}
    own = item | {"id": None, "links": None, "properties": properties}
    return hashlib.sha256(json.dumps(own, sort_keys=True).encode()).hexdigest()
