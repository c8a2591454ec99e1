"""`rsmap batch`: finding an archive's scenes, mapping each once, and joining their maps."""
