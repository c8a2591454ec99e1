"""Training a network on the user's own classes, from labels on a scene."""
