"""Classify scene, Classify place and dates, and Classify folder."""

from pathlib import Path
from typing import Any

from qgis import utils
from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsProcessing,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingOutputFile,
    QgsProcessingOutputHtml,
    QgsProcessingOutputNumber,
    QgsProcessingOutputRasterLayer,
    QgsProcessingOutputVectorLayer,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterExtent,
    QgsProcessingParameterFile,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterMultipleLayers,
    QgsProcessingParameterNumber,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
    QgsReferencedRectangle,
)

from .algorithm import Algorithm, Values

READING = "--bands red=3,green=2,blue=1 --scale 0.0001"


class Classify(Algorithm):
    def add_mapping(self, extent: str = "Extent", extra: str = READING) -> None:
        self.addParameter(QgsProcessingParameterExtent("EXTENT", extent, optional=True))
        self.add_network()
        double = QgsProcessingParameterNumber.Double
        title = "Smallest region, in hectares"
        self.addParameter(QgsProcessingParameterNumber("MIN_AREA", title, double, None, True, 0))
        self.addParameter(QgsProcessingParameterBoolean("MAKE_POLYGONS", "Make polygons", True))
        title = "Other legend: worldcover, ipcc, or the path of a table of class and group"
        self.addParameter(QgsProcessingParameterString("RECLASS", title, optional=True))
        title = "Write each class's probability"
        self.addParameter(QgsProcessingParameterBoolean("MAKE_PROBABILITIES", title, False))
        self.add_extra(extra)
        self.addParameter(QgsProcessingParameterFolderDestination("OUTPUT", "Output folder"))
        self.addOutput(QgsProcessingOutputRasterLayer("LANDCOVER", "Land cover"))
        self.addOutput(QgsProcessingOutputRasterLayer("CONFIDENCE", "Confidence"))
        self.addOutput(QgsProcessingOutputVectorLayer("POLYGONS", "Polygons"))
        self.addOutput(QgsProcessingOutputFile("AREAS", "Hectares by class"))
        self.addOutput(QgsProcessingOutputHtml("REPORT", "Report"))

    def mapping(
        self, values: Values, context: QgsProcessingContext, crs: QgsCoordinateReferenceSystem
    ) -> list[str]:
        """The extent is a box in `crs`."""
        self.folder = str(Path(self.text(values, "OUTPUT", context)).absolute())
        words = [f"--output={self.folder}", self.network(values, context, "--weights")]
        box = self.parameterAsExtent(values, "EXTENT", context, crs)
        if not box.isNull():
            edges = box.xMinimum(), box.yMinimum(), box.xMaximum(), box.yMaximum()
            named = [crs.authid()] if crs.authid().startswith("EPSG:") else []
            words.append("--aoi=" + ",".join([*map(repr, edges), *named]))
        if self.text(values, "MIN_AREA", context):
            words.append(f"--min-area={self.parameterAsDouble(values, 'MIN_AREA', context)}")
        if not self.parameterAsBool(values, "MAKE_POLYGONS", context):
            words.append("--no-polygons")
        if legend := self.text(values, "RECLASS", context):
            words.append(f"--reclass={legend}")
        if self.parameterAsBool(values, "MAKE_PROBABILITIES", context):
            words.append("--probabilities")
        return words

    def loaded(self, files: dict[str, str], context: QgsProcessingContext) -> Values:
        roles = "landcover", "confidence", "probabilities", "count", "polygons", "areas", "report"
        results = {role.upper(): files[role] for role in roles if role in files}
        for output in results.keys() & {"LANDCOVER", "POLYGONS"}:
            results[output] = self.load(results[output], output, context)
        return results | {"OUTPUT": self.folder}


class ClassifyOne(Classify):
    def add_one_map(self) -> None:
        self.addOutput(QgsProcessingOutputRasterLayer("PROBABILITIES", "Probabilities"))
        title = "Replace an earlier map"
        self.addParameter(QgsProcessingParameterBoolean("OVERWRITE", title, False))

    def overwrite(self, values: Values, context: QgsProcessingContext) -> list[str]:
        return ["--overwrite"] * self.parameterAsBool(values, "OVERWRITE", context)

    def results(self, report: Values, context: QgsProcessingContext, feedback: Any) -> Values:
        for warning in report["warnings"]:
            feedback.pushWarning(warning)
        return self.loaded(report["files"], context)


class ClassifyScene(ClassifyOne):
    """Makes a land-cover map and polygons of a satellite or aerial scene.

    rsmap works out the bands, scaling and masks, and shows its reasons in the log. If it cannot
    know one, its message names the option to add under Advanced Parameters.

    The report has the scene beside its map, the map's confidence, and the hectares of each class.
    """

    title = "Classify scene"

    def initAlgorithm(self, _: Any = None) -> None:
        self.addParameter(QgsProcessingParameterRasterLayer("INPUT", "Scene"))
        title, rasters = "Other dates of the same place", QgsProcessing.TypeRaster
        self.addParameter(
            QgsProcessingParameterMultipleLayers("OTHER_DATES", title, rasters, optional=True)
        )
        self.add_mapping()
        self.add_one_map()
        self.addOutput(QgsProcessingOutputRasterLayer("COUNT", "Count of clear dates"))

    def words(self, values: Values, context: QgsProcessingContext) -> list[str]:
        others = self.parameterAsLayerList(values, "OTHER_DATES", context)
        scene = self.raster(values, "INPUT", context, takes_nodata=not others)
        scene += [self.layer_words(layer, "OTHER_DATES")[0] for layer in others]
        crs = self.parameterAsRasterLayer(values, "INPUT", context).crs()
        words = ["classify", *scene, *self.mapping(values, context, crs)]
        return words + self.overwrite(values, context)


class ClassifyPlace(ClassifyOne):
    """Searches a catalogue of satellite scenes, and makes one map from the fewest clear dates.

    It maps what the canvas shows, unless you give another extent. Only that ground is downloaded.
    The log lists the dates that it chose.

    The catalogue is earth-search, planetary-computer, or the URL of any STAC API.
    """

    title = "Classify place and dates"

    def initAlgorithm(self, _: Any = None) -> None:
        self.addParameter(QgsProcessingParameterString("DATES", "Dates, such as 2024-05/2024-09"))
        self.addParameter(QgsProcessingParameterString("CATALOGUE", "Catalogue", "earth-search"))
        self.add_mapping(
            "Extent, if not the canvas's", "--collection landsat-c2-l2 --clear-dates 6"
        )
        self.add_one_map()
        self.addOutput(QgsProcessingOutputRasterLayer("COUNT", "Count of clear dates"))

    def words(self, values: Values, context: QgsProcessingContext) -> list[str]:
        if self.parameterAsExtent(values, "EXTENT", context).isNull():
            if utils.iface is None:
                raise QgsProcessingException("There is no canvas here. Give an extent.")
            canvas = utils.iface.mapCanvas()
            shown = QgsReferencedRectangle(canvas.extent(), canvas.mapSettings().destinationCrs())
            values = values | {"EXTENT": shown}
        crs = self.parameterAsExtentCrs(values, "EXTENT", context)
        if not crs.authid().startswith("EPSG:"):
            crs = QgsCoordinateReferenceSystem("EPSG:4326")
        catalogue, dates = (self.text(values, name, context) for name in ("CATALOGUE", "DATES"))
        words = [
            "classify",
            catalogue.strip(),
            f"--dates={dates}",
            *self.mapping(values, context, crs),
        ]
        return words + self.overwrite(values, context)


class ClassifyFolder(Classify):
    """Maps every scene in a folder and its subfolders, and joins the maps into one mosaic.

    A product, or a set of band files, is one scene. A scene that fails is listed with its cause,
    and the rest go on. Run it again with the same output folder to do only what is left.
    """

    title = "Classify folder"

    def initAlgorithm(self, _: Any = None) -> None:
        folder = QgsProcessingParameterFile.Folder
        self.addParameter(QgsProcessingParameterFile("INPUT", "Folder of scenes", folder))
        self.add_mapping()
        self.addOutput(QgsProcessingOutputNumber("FAILED", "Scenes that failed"))

    def words(self, values: Values, context: QgsProcessingContext) -> list[str]:
        folder = Path(self.parameterAsFile(values, "INPUT", context)).absolute()
        degrees = QgsCoordinateReferenceSystem("EPSG:4326")
        return ["batch", str(folder), *self.mapping(values, context, degrees)]

    def results(self, report: Values, context: QgsProcessingContext, feedback: Any) -> Values:
        failed = [scene for scene in report["scenes"] if scene["status"] == "failed"]
        if report["stopped"] or len(failed) == len(report["scenes"]):
            raise QgsProcessingException(report["stopped"] or failed[0]["cause"])
        for scene in report["scenes"]:
            if note := scene.get("warning") or (scene["cause"] * (scene in failed)):
                feedback.pushWarning(f"{scene['scene']}: {note}")
        mosaics = [self.loaded(mosaic["files"], context) for mosaic in report["mosaics"]]
        whole = {"OUTPUT": self.folder, "REPORT": report["report"], "FAILED": len(failed)}
        return (mosaics[0] if mosaics else {}) | whole
