"""Measuring finished maps: sampling, accuracy, zonal statistics and change."""
