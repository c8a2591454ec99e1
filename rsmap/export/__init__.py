"""Writing a result: rasters, polygons, their QGIS styles, the table of areas and the STAC Item."""
