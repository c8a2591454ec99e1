"""Making weights: recipes, class folders, mosaics and the training loop."""
