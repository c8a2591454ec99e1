"""The reports of a map that was measured, to which the figures are added."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rsmap.core.errors import OutputError
from rsmap.io.sections import marked
from rsmap.labels.class_raster import ClassRaster
from rsmap.products.report import SavedReport, page
from rsmap.products.result import Result

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MapPages:
    reports: list[SavedReport]
    """A result's own list, which grows if it is saved again."""
    result: Result | None = None
    """Held, since its temporary files go when it does."""

    @classmethod
    def of(cls, source: str | os.PathLike[str], mapped: ClassRaster) -> Self:
        if isinstance(source, Result):
            return cls(source.reports, source)
        path = mapped.beside("report.html")
        if path is None or not Path(path).is_file():
            return cls([])
        return cls([SavedReport.of(Path(path), Path(mapped.raster.url))])

    def add(self, name: str, **values: Any) -> None:
        """Fill in a section from its template.

        The figures have files of their own, so a report that cannot take them is no error.
        """
        for report in filter(SavedReport.is_current, self.reports):
            section = marked(name, page(f"{name}.html", **values)).encode(errors="replace")
            try:
                report.fill({name: section})
            except (OSError, OutputError) as error:
                log.warning("The figures were not added to %s. %s", report.path, error)
            else:
                if self.result is None:
                    log.info("Added the figures to %s", report.path)
