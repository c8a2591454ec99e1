"""Training a pixel head on images and masks, or on labels on a scene."""
