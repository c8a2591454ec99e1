"""From chips to a map: scoring, blending, labelling, sieving, areas and polygons."""
