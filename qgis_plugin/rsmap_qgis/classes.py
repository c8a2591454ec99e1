"""The two ways to train, and Assess accuracy."""

from pathlib import Path
from typing import Any

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingOutputNumber,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterField,
    QgsProcessingParameterFile,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterNumber,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
)

from .algorithm import WEIGHTS_FILES, Algorithm, Values

FIGURES = {"users_accuracy": "user's accuracy", "producers_accuracy": "producer's", "iou": "IoU"}


def _show_classes(classes: list[Values], feedback: Any) -> None:
    for row in classes:
        figures = (
            f"{title} " + ("not measured" if row[key] is None else f"{row[key]:.1%}")
            for key, title in FIGURES.items()
            if key in row
        )
        feedback.pushInfo(f"{row['class_name']}: {', '.join(figures)}")


class Training(Algorithm):
    def add_number(self, name: str, title: str) -> None:
        kind = QgsProcessingParameterNumber.Double
        self.addParameter(QgsProcessingParameterNumber(name, title, kind, None, True, 0))

    def add_training(self, example: str) -> None:
        self.add_network()
        self.add_extra(example)
        self.addParameter(QgsProcessingParameterFileDestination("OUTPUT", "Weights", WEIGHTS_FILES))
        self.addOutput(QgsProcessingOutputNumber("ACCURACY", "Accuracy on held-out labels"))

    def training(self, values: Values, context: QgsProcessingContext) -> list[str]:
        output = Path(self.parameterAsFileOutput(values, "OUTPUT", context)).absolute()
        return [
            self.network(values, context, "--start"),
            f"--output={output}",
            "--overwrite",  # as every Processing algorithm does with a file that it is given
        ]

    def results(self, report: Values, context: QgsProcessingContext, feedback: Any) -> Values:
        _show_classes(report.get("classes", []), feedback)
        return {
            "OUTPUT": report["weights"],
            "ACCURACY": report["scores"].get("validation_accuracy"),
        }


class TrainFromPolygons(Training):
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
        self.add_training("--steps 200")

    def words(self, values: Values, context: QgsProcessingContext) -> list[str]:
        return [
            "train",
            *self.raster(values, "INPUT", context, takes_nodata=True),
            f"--labels={self.vector_file(values, 'LABELS', context)}",
            f"--field={self.text(values, 'FIELD', context)}",
            *self.training(values, context),
        ]


class TrainFromMasks(Training):
    """Learns your own classes from a folder that holds images/ and masks/.

    The legend is a table that names the masks' codes or colours. Give the weights to Classify
    scene, for scenes with the images' bands.
    """

    title = "Train from masks"

    def initAlgorithm(self, _: Any = None) -> None:
        folder = QgsProcessingParameterFile.Folder
        self.addParameter(QgsProcessingParameterFile("INPUT", "Images and masks", folder))
        self.addParameter(QgsProcessingParameterFile("LEGEND", "Legend", optional=True))
        self.add_number("GROUND_SIZE", "Metres in a pixel, for images with no georeference")
        self.add_number("MINUTES", "Minutes to train for")
        self.add_training("--ignore 255")

    def words(self, values: Values, context: QgsProcessingContext) -> list[str]:
        given = {
            "legend": self.parameterAsFile(values, "LEGEND", context),
            "minutes": self.parameterAsDouble(values, "MINUTES", context),
            "ground-size": self.parameterAsDouble(values, "GROUND_SIZE", context),
        }
        return [
            "train",
            str(Path(self.parameterAsFile(values, "INPUT", context)).absolute()),
            *(f"--{name}={value}" for name, value in given.items() if value),
            *self.training(values, context),
        ]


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
