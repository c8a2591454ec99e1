"""The weights file format, the hub backbones that files build on, and the shipped files."""
