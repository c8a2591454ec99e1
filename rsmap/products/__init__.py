"""What a map becomes: rasters, polygons, areas, styles, STAC, reports and the Python result."""
