"""Run by QGIS's own Python: open layers as a user's double click does, and report what shows."""

import json
import sys

from qgis.core import (
    QgsApplication,
    QgsMapRendererSequentialJob,
    QgsMapSettings,
    QgsRasterLayer,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QSize


def describe(path, width, height):
    is_raster = path.endswith((".tif", ".vrt"))
    layer = QgsRasterLayer(path, "map") if is_raster else QgsVectorLayer(path, "map", "ogr")
    if is_raster:
        legend = {str(int(c.value)): (c.label, c.color.name()) for c in layer.renderer().classes()}
    else:
        categories = layer.renderer().categories()
        legend = {str(c.value()): (c.label(), c.symbol().color().name()) for c in categories}
    settings = QgsMapSettings()
    settings.setLayers([layer])
    settings.setOutputSize(QSize(width, height))
    settings.setExtent(layer.extent())
    job = QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    job.renderedImage().save(f"{path}.png")
    found = {"legend": legend, "crs": layer.crs().authid()}
    if not is_raster and "reference" in layer.fields().names():
        widgets = {field.name(): field.editorWidgetSetup() for field in layer.fields()}
        found["hidden"] = [name for name, widget in widgets.items() if widget.type() == "Hidden"]
        found["choices"] = [name for item in widgets["reference"].config()["map"] for name in item]
    return found


if __name__ == "__main__":
    application = QgsApplication([], False)
    application.initQgis()
    size = int(sys.argv[1]), int(sys.argv[2])
    print(json.dumps([describe(path, *size) for path in sys.argv[3:]]), flush=True)
    application.exitQgis()
