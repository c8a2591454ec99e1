"""How right a set of labels is."""
