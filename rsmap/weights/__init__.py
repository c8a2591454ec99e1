"""The weights file format, the hub trunks that files build on, and the shipped files."""
