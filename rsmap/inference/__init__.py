"""The Dask graph from a scene to class and confidence rasters."""
