"""rsmap in QGIS's Processing Toolbox. All the work is done by the `rsmap` command."""

from typing import Any

from qgis.core import QgsApplication

from .provider import Provider


class Plugin:
    def __init__(self) -> None:
        self.provider = Provider()

    def initProcessing(self) -> None:
        QgsApplication.processingRegistry().addProvider(self.provider)

    def initGui(self) -> None:
        self.initProcessing()

    def unload(self) -> None:
        QgsApplication.processingRegistry().removeProvider(self.provider)


def classFactory(_interface: Any) -> Plugin:
    return Plugin()
