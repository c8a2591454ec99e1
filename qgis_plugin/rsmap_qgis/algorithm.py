"""What the algorithms share: pickers, turning their values into options, and loading results."""

from __future__ import annotations

import shlex
import tempfile
from pathlib import Path
from typing import Any

from qgis.core import (
    Qgis,
    QgsFeatureRequest,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterEnum,
    QgsProcessingParameterFile,
    QgsProcessingParameterString,
    QgsProcessingUtils,
    QgsProperty,
    QgsRasterLayer,
    QgsVectorFileWriter,
    QgsVectorLayer,
)

from .command import proxy_variables, run_rsmap
from .rasters import EXPORT, raster_of

MODELS = ["fg_swin_kan", "lace_net", "fs_lmffnet", "rmsenet", "csat"]
WEIGHTS_FILES = "rsmap weights (*.safetensors)"
# QGIS 3.36 moved this flag.
ADVANCED = (
    Qgis.ProcessingParameterFlag.Advanced
    if hasattr(Qgis, "ProcessingParameterFlag")
    else QgsProcessingParameterDefinition.FlagAdvanced
)

Values = dict[str, Any]


class Algorithm(QgsProcessingAlgorithm):
    """The command's words are made in QGIS's main thread, where layers may be touched."""

    title: str

    def name(self) -> str:
        return self.title.lower().replace(" ", "_")

    def displayName(self) -> str:
        return self.title

    def shortHelpString(self) -> str:
        return "\n".join(" ".join(part.split()) for part in (self.__doc__ or "").split("\n\n"))

    def createInstance(self) -> Algorithm:
        return type(self)()

    def words(self, values: Values, context: QgsProcessingContext) -> list[str]:
        raise NotImplementedError

    def results(self, report: Values, context: QgsProcessingContext, feedback: Any) -> Values:
        raise NotImplementedError

    def prepareAlgorithm(self, values: Values, context: QgsProcessingContext, _: Any) -> bool:
        self._scratch = tempfile.TemporaryDirectory(prefix="rsmap-")
        self._environment = proxy_variables()
        self._words = [*self.words(values, context), *_split(self.text(values, "EXTRA", context))]
        return True

    def processAlgorithm(
        self, _: Values, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> Values:
        with self._scratch:
            report = run_rsmap(self._words, self._environment, feedback)
        return {} if report is None else self.results(report, context, feedback)

    def add_network(self) -> None:
        self.addParameter(
            QgsProcessingParameterEnum(
                "MODEL", "Network", MODELS, defaultValue=MODELS[0], usesStaticStrings=True
            )
        )
        title = "Or your own weights"
        self.addParameter(
            QgsProcessingParameterFile("WEIGHTS", title, optional=True, fileFilter=WEIGHTS_FILES)
        )

    def add_extra(self, example: str) -> None:
        title = f"More options of the command, such as {example}"
        parameter = QgsProcessingParameterString("EXTRA", title, optional=True)
        parameter.setFlags(parameter.flags() | ADVANCED)
        self.addParameter(parameter)

    def text(self, values: Values, name: str, context: QgsProcessingContext) -> str:
        return self.parameterAsString(values, name, context) or ""

    def network(self, values: Values, context: QgsProcessingContext, option: str) -> str:
        if weights := self.parameterAsFile(values, "WEIGHTS", context):
            return f"{option}={weights}"
        return f"--model={self.parameterAsEnumString(values, 'MODEL', context)}"

    def raster(
        self, values: Values, name: str, context: QgsProcessingContext, takes_nodata: bool = False
    ) -> list[str]:
        return self.layer_words(
            self.parameterAsRasterLayer(values, name, context), name, takes_nodata
        )

    def layer_words(self, layer: Any, name: str, takes_nodata: bool = False) -> list[str]:
        """The words that name a raster layer. No message does: its name may be a signed URL."""
        if layer is None or layer.providerType() != "gdal":
            raise QgsProcessingException(f"{self._title(name)}: not a raster file. {EXPORT}")
        scratch = Path(tempfile.mkdtemp(dir=self._scratch.name))
        path, credentials, nodata = raster_of(layer, scratch, takes_nodata)
        self._environment.update(credentials)
        return [path] if nodata is None else [path, f"--nodata={nodata!r}"]

    def _title(self, name: str) -> str:
        return self.parameterDefinition(name).description()

    def vector_file(self, values: Values, name: str, context: QgsProcessingContext) -> str:
        """A copy of the features as QGIS shows them: unsaved, filtered or selected, and styled."""
        if (source := self.parameterAsSource(values, name, context)) is None:
            raise QgsProcessingException(f"{self._title(name)}: the layer cannot be read.")
        path = QgsProcessingUtils.generateTempFilename(f"{name.lower()}.gpkg")
        options = QgsVectorFileWriter.SaveVectorOptions()
        options.layerOptions = ["FID=rsmap_fid"]  # a field named fid may repeat
        status, message, *_ = QgsVectorFileWriter.writeAsVectorFormatV3(
            source.materialize(QgsFeatureRequest()), path, context.transformContext(), options
        )
        if status != QgsVectorFileWriter.WriterError.NoError:
            raise QgsProcessingException(message)
        whole = getattr(values[name], "source", None)  # of a selection or a filter
        given = whole if isinstance(whole, QgsProperty) else values[name]
        if layer := self.parameterAsVectorLayer({name: given}, name, context):
            layer.saveNamedStyle(str(Path(path).with_suffix(".qml")))
        return path

    def load(self, path: str, output: str, context: QgsProcessingContext) -> str:
        """Opened here, since Processing itself would not read the style in a GeoPackage."""
        name = Path(path).stem
        if path.endswith(".gpkg"):
            path += "|layername=landcover"
        kind = QgsRasterLayer if path.endswith((".tif", ".vrt")) else QgsVectorLayer
        layer = context.temporaryLayerStore().addMapLayer(kind(path, name))
        details = QgsProcessingContext.LayerDetails(name, context.project(), output)
        details.forceName, details.layerSortKey = True, int(output == "POLYGONS")
        context.addLayerToLoadOnCompletion(layer.id(), details)
        return path


def _split(text: str) -> list[str]:
    """Words and quoted phrases. A backslash stays, as Windows paths need."""
    reader = shlex.shlex(text, posix=True)
    reader.whitespace_split, reader.escape, reader.commenters = True, "", ""
    try:
        return list(reader)
    except ValueError as error:
        raise QgsProcessingException(f"More options: {error}.") from error
