"""Errors, grids, chip geometry, legends and options: values, with no I/O."""
