"""The toolbox's group of algorithms, and its one setting."""

from pathlib import Path

from processing.core.ProcessingConfig import ProcessingConfig, Setting
from qgis.core import QgsProcessingProvider
from qgis.PyQt.QtGui import QIcon

from .classes import AssessAccuracy, TrainFromMasks, TrainFromPolygons
from .command import SETTING
from .maps import ClassifyFolder, ClassifyPlace, ClassifyScene


class Provider(QgsProcessingProvider):
    def id(self) -> str:
        return "rsmap"

    def name(self) -> str:
        return "rsmap"

    def icon(self) -> QIcon:
        return QIcon(str(Path(__file__).with_name("icon.svg")))

    def load(self) -> bool:
        title = "The rsmap command, if it is not on the PATH"
        ProcessingConfig.settingIcons[self.name()] = self.icon()
        ProcessingConfig.addSetting(
            Setting(self.name(), SETTING, title, "", valuetype=Setting.FILE)
        )
        ProcessingConfig.readSettings()
        self.refreshAlgorithms()
        return True

    def unload(self) -> None:
        ProcessingConfig.removeSetting(SETTING)

    def loadAlgorithms(self) -> None:
        for algorithm in (
            ClassifyScene,
            ClassifyPlace,
            ClassifyFolder,
            TrainFromPolygons,
            TrainFromMasks,
            AssessAccuracy,
        ):
            self.addAlgorithm(algorithm())
