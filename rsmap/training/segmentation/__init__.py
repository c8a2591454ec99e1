"""Training a pixel head on satellite imagery whose pixels have class probabilities."""
