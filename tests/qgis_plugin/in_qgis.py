"""Run by QGIS's own Python: use the installed plugin as the toolbox does, and report what shows."""

import json
import sys
import time
from pathlib import Path
from unittest import mock

from qgis.core import (
    Qgis,
    QgsApplication,
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransform,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingModelAlgorithm,
    QgsProcessingModelChildAlgorithm,
    QgsProcessingModelChildParameterSource,
    QgsProcessingModelOutput,
    QgsProject,
    QgsRasterLayer,
    QgsRasterRange,
    QgsRectangle,
    QgsVectorLayer,
)

SENTINEL2 = {"EXTRA": "--weights sentinel2"}


class Feedback(QgsProcessingFeedback):
    def __init__(self, cancel_at=None):
        super().__init__()
        self.steps = []
        self.progressChanged.connect(self.steps.append)
        if cancel_at:
            self.progressChanged.connect(lambda now: now >= cancel_at and self.cancel())


def legend_of(layer):
    renderer = layer.renderer()
    if isinstance(layer, QgsRasterLayer):
        return {c.label: c.color.name() for c in renderer.classes()}
    return renderer and {c.label(): c.symbol().color().name() for c in renderer.categories()}


def run(algorithm, values, cancel_at=None):
    import processing
    from processing.gui.Postprocessing import handleAlgorithmResults

    project, feedback, started = QgsProject(), Feedback(cancel_at), time.monotonic()
    (context := QgsProcessingContext()).setProject(project)
    try:
        results = processing.run(algorithm, values, handleAlgorithmResults, feedback, context)
    except QgsProcessingException as error:
        return {"error": str(error), "log": feedback.textLog()}
    return {
        "results": results,
        "layers": {layer.name(): legend_of(layer) for layer in project.mapLayers().values()},
        "steps": feedback.steps,
        "log": feedback.textLog(),
        "seconds": time.monotonic() - started,
    }


def train_then_classify(training):
    """A model of two steps, as the model builder makes one."""
    source, model = QgsProcessingModelChildParameterSource, QgsProcessingModelAlgorithm("m", "g")
    steps = {
        "teach_from_polygons": {name: source.fromStaticValue(x) for name, x in training.items()},
        "classify_scene": {
            "INPUT": source.fromStaticValue(training["INPUT"]),
            "WEIGHTS": source.fromChildOutput("teach_from_polygons", "OUTPUT"),
        },
    }
    for name, values in steps.items():
        step = QgsProcessingModelChildAlgorithm(f"rsmap:{name}")
        step.setChildId(name)
        for key, value in values.items():
            step.addParameterSources(key, [value])
        if name == "classify_scene":
            (output := QgsProcessingModelOutput("map")).setChildOutputName("OUTPUT")
            output.setChildId(name)
            step.setModelOutputs({"map": output})
        model.addChildAlgorithm(step)
    model.updateDestinationParameters()
    return model


def layers_with_settings(bucket):
    """Of small.tif and holed.tif, each of whose western half is 7."""
    found = {}

    def classify(name, layer):
        values = {"INPUT": layer, "OUTPUT": name, "MAKE_POLYGONS": False} | SENTINEL2
        found[name] = run("rsmap:classify_scene", values)

    for name in ("small", "holed"):
        layer = QgsRasterLayer(f"{name}.tif" + "|option:NUM_THREADS=1" * (name == "holed"))
        layer.dataProvider().setUserNoDataValue(1, [QgsRasterRange(7, 7)])
        if name == "holed":
            layer.setCrs(QgsCoordinateReferenceSystem("EPSG:32617"))
        classify(name, layer)
    if Qgis.versionInt() >= 34000:  # where layers came to hold credentials
        classify("bucket", QgsRasterLayer(bucket))
    return found


def place_and_dates(catalogue):
    """The canvas is in Web Mercator, and shows the middle of the catalogue's scenes."""
    from qgis import utils
    from qgis.gui import QgsMapCanvas

    values = {"CATALOGUE": catalogue, "DATES": "2024-05/2024-09", "OUTPUT": "place"} | SENTINEL2
    found = {"no_canvas": run("rsmap:classify_place_and_dates", values)}
    canvas, mercator = QgsMapCanvas(), QgsCoordinateReferenceSystem("EPSG:3857")
    canvas.setDestinationCrs(mercator)
    move = QgsCoordinateTransform(
        QgsCoordinateReferenceSystem("EPSG:32632"), mercator, QgsProject()
    )
    canvas.setExtent(move.transformBoundingBox(QgsRectangle(500800, 5499000, 501200, 5499400)))
    shown = move.transformBoundingBox(canvas.extent(), Qgis.TransformDirection.Reverse)
    found["shown"] = shown.xMinimum(), shown.yMinimum(), shown.xMaximum(), shown.yMaximum()
    algorithm = QgsApplication.processingRegistry().algorithmById("rsmap:classify_place_and_dates")
    utils.iface = mock.Mock(**{"mapCanvas.return_value": canvas})
    context = QgsProcessingContext()
    found["canvas"] = algorithm.run(values, context, Feedback(), {}, False)[0]
    utils.iface = None
    dates = {"INPUT": "a.tif", "OTHER_DATES": ["b.tif"], "OUTPUT": "dates"}
    return found | {"dates": run("rsmap:classify_scene", dates | SENTINEL2)}


def each_algorithm(sample, labels):
    found = {}
    centre = QgsRasterLayer(sample).extent().buffered(-3400)
    place = f"{centre.xMinimum()},{centre.xMaximum()},{centre.yMinimum()},{centre.yMaximum()}"
    found["scene"] = run(
        "rsmap:classify_scene", {"INPUT": sample, "OUTPUT": "a b", "EXTENT": place} | SENTINEL2
    )
    found["again"] = run("rsmap:classify_scene", {"INPUT": sample, "OUTPUT": "a b"})
    found["folder"] = run("rsmap:classify_folder", {"INPUT": "scenes", "OUTPUT": "all"} | SENTINEL2)

    drawn = QgsVectorLayer(labels, "drawn")
    drawn.startEditing()  # what has not been saved counts too
    field = drawn.fields().indexOf("class")
    for feature in drawn.getFeatures("\"class\" = 'water'"):
        drawn.changeAttributeValue(feature.id(), field, "<b>&")
    training = {"INPUT": sample, "LABELS": drawn, "FIELD": "class", "EXTRA": "--start sentinel2"}
    model = train_then_classify(training)
    (output,) = model.destinationParameterDefinitions()
    found["model"] = run(model, {output.name(): "mine"})
    checking = {"INPUT": "mine/virginia_landcover.tif", "REFERENCE": drawn, "OUTPUT": "checked"}
    found["assess"] = run("rsmap:assess_accuracy", checking)
    pairs = {"INPUT": "pairs", "LEGEND": "legend.csv", "GROUND_SIZE": 1, "MINUTES": 0.05}
    found["masks"] = run("rsmap:train_from_masks", pairs | {"OUTPUT": "masks.safetensors"})
    slow = {
        "INPUT": sample,
        "OUTPUT": "never",
        "EXTRA": "--weights sentinel2 --overlap 112 --block-size 1",
    }
    found["cancel"] = run("rsmap:classify_scene", slow, cancel_at=3)
    return found


if __name__ == "__main__":
    application = QgsApplication([], True)
    application.initQgis()
    sys.path += [f"{QgsApplication.pkgDataPath()}/python/plugins", sys.argv[1]]
    from processing.core.Processing import Processing

    Processing.initialize()
    from rsmap_qgis import classFactory

    (plugin := classFactory(None)).initProcessing()
    found = globals()[sys.argv[2]](*sys.argv[3:]) | {"has_torch": "torch" in sys.modules}
    Path("found.json").write_text(json.dumps(found, default=str))
    plugin.unload()
