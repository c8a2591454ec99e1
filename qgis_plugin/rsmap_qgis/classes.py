"""Train from polygons and Assess accuracy."""

from pathlib import Path
from typing import Any

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingOutputNumber,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterField,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
)

from .algorithm import WEIGHTS_FILES, Algorithm, Values


def _show_classes(classes: list[Values], feedback: Any) -> None:
    for row in classes:
        shares = row["users_accuracy"], row["producers_accuracy"]
        users, producers = ("not measured" if x is None else f"{x:.1%}" for x in shares)
        feedback.pushInfo(f"{row['class_name']}: user's accuracy {users}, producer's {producers}")


class TrainFromPolygons(Algorithm):
    """Learns your own classes from polygons or points that you have drawn on a scene.

    Label each class in several places apart. If the layer is styled by its class field, the map
    takes its colours. Give the weights to Classify scene, for this scene or others like it.
    """

    title = "Train from polygons"

    def name(self) -> str:
        return "teach_from_polygons"  # saved models and scripts hold this id

    def initAlgorithm(self, _: Any = None) -> None:
        self.addParameter(QgsProcessingParameterRasterLayer("INPUT", "Scene"))
        self.addParameter(QgsProcessingParameterFeatureSource("LABELS", "Polygons or points"))
        self.addParameter(QgsProcessingParameterField("FIELD", "Class field", None, "LABELS"))
        self.add_network()
        self.add_extra("--steps 200")
        self.addParameter(QgsProcessingParameterFileDestination("OUTPUT", "Weights", WEIGHTS_FILES))
        self.addOutput(QgsProcessingOutputNumber("ACCURACY", "Accuracy on held-out labels"))

    def words(self, values: Values, context: QgsProcessingContext) -> list[str]:
        output = Path(self.parameterAsFileOutput(values, "OUTPUT", context)).absolute()
        return [
            "train",
            *self.raster(values, "INPUT", context, takes_nodata=True),
            f"--labels={self.vector_file(values, 'LABELS', context)}",
            f"--field={self.text(values, 'FIELD', context)}",
            self.network(values, context, "--start"),
            f"--output={output}",
            "--overwrite",  # as every Processing algorithm does with a file that it is given
        ]

    def results(self, report: Values, context: QgsProcessingContext, feedback: Any) -> Values:
        _show_classes(report["classes"], feedback)
        return {
            "OUTPUT": report["weights"],
            "ACCURACY": report["scores"].get("validation_accuracy"),
        }


class AssessAccuracy(Algorithm):
    """Compares a map with reference points, polygons or a raster.

    It writes the confusion matrix and each class's accuracy. With check points from the command
    `rsmap sample`, it also estimates each class's true area, with 95% intervals.
    """

    title = "Assess accuracy"

    def initAlgorithm(self, _: Any = None) -> None:
        for parameter in (
            QgsProcessingParameterRasterLayer("INPUT", "Map"),
            QgsProcessingParameterFeatureSource("REFERENCE", "Points or polygons", optional=True),
            QgsProcessingParameterField("FIELD", "Class field", None, "REFERENCE", optional=True),
            QgsProcessingParameterRasterLayer("RASTER", "Or a reference raster", optional=True),
            QgsProcessingParameterString(
                "MATCH", "Pairs of classes, such as river=water,sea_lake=water", optional=True
            ),
            QgsProcessingParameterFolderDestination("OUTPUT", "Output folder"),
            QgsProcessingParameterBoolean("OVERWRITE", "Replace an earlier assessment", False),
        ):
            self.addParameter(parameter)
        self.add_extra("--probability-sample")
        self.addOutput(QgsProcessingOutputNumber("ACCURACY", "Overall accuracy"))

    def words(self, values: Values, context: QgsProcessingContext) -> list[str]:
        raster = self.parameterAsRasterLayer(values, "RASTER", context)
        if (raster is None) == (self.parameterAsSource(values, "REFERENCE", context) is None):
            raise QgsProcessingException("Choose either points or polygons, or a reference raster.")
        self.folder = str(Path(self.text(values, "OUTPUT", context)).absolute())
        given = {name: self.text(values, name.upper(), context) for name in ("field", "match")}
        if raster is None:
            reference = [self.vector_file(values, "REFERENCE", context)]
        else:
            reference = self.raster(values, "RASTER", context)
        return [
            "assess",
            *self.raster(values, "INPUT", context),
            *reference,
            f"--output={self.folder}",
            *(f"--{name}={value}" for name, value in given.items() if value),
            *["--overwrite"] * self.parameterAsBool(values, "OVERWRITE", context),
        ]

    def results(self, report: Values, context: QgsProcessingContext, feedback: Any) -> Values:
        _show_classes(report["classes"], feedback)
        feedback.pushInfo(f"Overall accuracy: {report['overall_accuracy']:.1%}")
        for file in filter(lambda name: name.endswith(".csv"), report["files"]):
            self.load(file, Path(file).stem, context)
        return {"OUTPUT": self.folder, "ACCURACY": report["overall_accuracy"]}
