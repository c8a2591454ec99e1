"""What a file means: its products, bands, scaling and masks, and reading its pixels."""

from rsmap.scene.opening import Needs, open_scene
from rsmap.scene.optional_bands import OPTIONAL_BANDS
from rsmap.scene.scene import Scene

__all__ = ["OPTIONAL_BANDS", "Needs", "Scene", "open_scene"]
