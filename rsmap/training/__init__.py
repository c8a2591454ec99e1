"""Making weights: recipes, class folders, augmentation and the training loop."""
