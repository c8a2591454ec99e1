"""The networks, their layers and heads, and their weights. Importing this needs no torch."""
