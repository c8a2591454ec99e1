"""How the classes that weights score become those of a map."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from rsmap.core.legend import LandClass


class Grouping(NamedTuple):
    classes: tuple[LandClass, ...]
    """The map's, in the order of their codes."""
    places: tuple[int, ...] | None = None
    """For each of the weights' classes, its group's place in those. None if they are the same."""

    def described(self, scored: Sequence[LandClass]) -> str:
        """Each group with those of the weights' classes that it takes."""
        members: list[list[str]] = [[] for _ in self.classes]
        for place, land in zip(self.places or range(len(scored)), scored, strict=True):
            members[place].append(land.name)
        pairs = zip(self.classes, members, strict=True)
        return "; ".join(f"{group.name} = {' + '.join(names)}" for group, names in pairs)

    def summed(self, planes: Iterable[np.ndarray]) -> Iterable[np.ndarray]:
        """Each group's probabilities from each class's. Bytes stop at 255."""
        if self.places is None:
            return planes
        sums: dict[int, np.ndarray] = {}
        for place, plane in zip(self.places, planes, strict=True):
            if place not in sums:
                sums[place] = plane
            elif plane.dtype == np.uint8:
                sums[place] = sums[place] + np.minimum(plane, ~sums[place])
            else:
                sums[place] = sums[place] + plane
        return [sums[place] for place in range(len(self.classes))]
