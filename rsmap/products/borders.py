"""The borders between a tile's regions as one graph, and its thinning to fewer vertices.

A border is held once for both of its regions, so no thinning can open a gap between them.
"""

import numpy as np

EAST, SOUTH, WEST, NORTH = range(4)
BAND_BITS = 4
"""Vertices are looked up in bands of rows, each 2 to this power of half pixels high."""
KEPT = np.iinfo(np.int64).max
SHUFFLE = 2654435761
"""Spreads numbers evenly, so that many of a row of equal corners go in each round."""


class Borders:
    """Each vertex has a slot for each heading, numbered `4 * vertex + heading`.

    `codes` has a frame one pixel wide that differs from all inside it.
    """

    def __init__(self, codes: np.ndarray) -> None:
        upright, level = codes[:, :-1] != codes[:, 1:], codes[:-1] != codes[1:]
        turns = (upright[:-1] | upright[1:]) & (level[:, :-1] | level[:, 1:])
        rows, columns = np.divmod(np.flatnonzero(turns), turns.shape[1])
        self.x, self.y = 2 * columns, 2 * rows
        """In half pixels."""
        width = codes.shape[1]
        self.on_right = np.add.outer(rows * width + columns, (width + 1, width, 0, 1))
        """For each slot, the pixel on the right of the way out; the left one is the one before."""
        beside = codes.take(self.on_right)
        self.is_used = beside != np.roll(beside, 1, axis=1)
        self.far_slot = _facing_slots(columns)
        """The slot at the other end of each slot's edge."""
        ways = self.is_used.view(np.uint8) @ (1 << np.arange(4, dtype=np.uint8))
        # The tile's own edge stays as it is, so that its neighbours still fit.
        is_inner = (rows % (turns.shape[0] - 1) > 0) & (columns % (turns.shape[1] - 1) > 0)
        self._is_free = is_inner & (np.bitwise_count(ways) == 2)
        """A corner of one border, not a junction."""
        self._ways = ways * self._is_free
        self._is_alive = np.ones(len(rows), bool)
        firsts = 4 * np.arange(len(rows))
        self._own_slots = np.stack(
            [firsts + np.where(ways & 1, EAST, WEST), firsts + np.where(ways & 2, SOUTH, NORTH)]
        )

    def cut_steps(self) -> None:
        """Go through the middle of each step of one pixel. None moves far enough to cross."""
        for along, back, sides in ((SOUTH, NORTH, (EAST, WEST)), (EAST, WEST, (NORTH, SOUTH))):
            place = self.y if along == SOUTH else self.x
            for side, other_side in (sides, sides[::-1]):
                first = np.flatnonzero(self._ways == (1 << along | 1 << side))
                second = self.far_slot[4 * first + along] >> 2
                is_step = self._ways[second] == (1 << back | 1 << other_side)
                is_step &= place[second] - place[first] == 2
                first, second = first[is_step], second[is_step]
                place[first] += 1
                self._ways[first] = self._ways[second] = 0
                self._bypass(second)

    def thin(self, area: float) -> None:
        """Drop corners that cut off up to `area` pixels, smallest first (Visvalingam and Whyatt).

        Each round takes all that are smaller than both their neighbours. That is several times
        faster than shapely's `coverage_simplify`, which takes them one by one.
        """
        keys = (self.y >> BAND_BITS << 32) + self.x
        by_band = np.argsort(keys)
        ranks = np.full(len(keys), KEPT)
        tie_breaks = np.arange(len(keys)) * SHUFFLE % (1 << 32)
        changed = np.flatnonzero(self._is_free)
        while True:
            doubled = np.abs(self._cross(changed, *self._ends(changed)))
            ranks[changed] = np.where(
                doubled <= 8 * area, doubled << 32 | tie_breaks[changed], KEPT
            )
            if not len(waiting := np.flatnonzero(ranks < KEPT)):
                return
            corners = waiting[ranks[waiting] < ranks[self._ends(waiting)].min(0)]
            by_band = by_band[self._is_alive[by_band]]
            is_straight = ranks[corners] >> 32 == 0
            is_clear = is_straight | ~self._holds_vertex(corners, by_band, keys[by_band])
            ranks[corners] = KEPT  # until a neighbour goes
            corners = self._not_doubling(corners[is_clear])
            is_changed = np.zeros(len(keys), bool)
            is_changed[self._ends(corners)] = True
            self._bypass(corners)
            changed = np.flatnonzero(is_changed & self._is_free)

    def _ends(self, corners: np.ndarray) -> np.ndarray:
        """(2, corners): the vertices before and after."""
        return self.far_slot[self._own_slots.take(corners, 1)] >> 2

    def _bypass(self, corners: np.ndarray) -> None:
        """No two of them may be neighbours."""
        before, after = self.far_slot[self._own_slots.take(corners, 1)]
        self.far_slot[before], self.far_slot[after] = after, before
        self.is_used[corners] = self._is_free[corners] = self._is_alive[corners] = False

    def _cross(self, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        """Twice each triangle's signed area."""
        x, y = self.x[a], self.y[a]
        return (self.x[b] - x) * (self.y[c] - y) - (self.y[b] - y) * (self.x[c] - x)

    def _holds_vertex(
        self, corners: np.ndarray, others: np.ndarray, keys: np.ndarray
    ) -> np.ndarray:
        """Whether a corner's triangle touches another vertex. If not, its cut crosses no border."""
        triangles = np.vstack([corners, self._ends(corners)])
        x, bands = self.x[triangles], self.y[triangles] >> BAND_BITS
        owners, band = _ranges(bands.min(0), bands.max(0) + 1)
        starts = np.searchsorted(keys, (band << 32) + x.min(0)[owners])
        stops = np.searchsorted(keys, (band << 32) + x.max(0)[owners], "right")
        searches, found = _ranges(starts, stops)
        owners, point = owners[searches], others[found]
        is_other = (triangles.take(owners, 1) != point).all(0)
        owners, point = owners[is_other], point[is_other]
        a, b, c = triangles.take(owners, 1)
        sides = np.stack([self._cross(point, *edge) for edge in ((a, b), (b, c), (c, a))])
        is_inside = (sides.min(0) >= 0) | (sides.max(0) <= 0)
        return np.bincount(owners[is_inside], minlength=len(corners)) > 0

    def _not_doubling(self, corners: np.ndarray) -> np.ndarray:
        """Those whose cut repeats no edge and no other cut, which would close a region up."""
        ends = self._ends(corners)
        before, after = ends.min(0), ends.max(0)
        reached = self.far_slot.reshape(-1, 4).take(before, 0) >> 2
        is_edge = ((reached == after[:, None]) & self.is_used.take(before, 0)).view(np.uint32)
        is_new = is_edge[:, 0] == 0
        return corners[is_new][np.unique(((before << 32) + after)[is_new], return_index=True)[1]]


def _facing_slots(columns: np.ndarray) -> np.ndarray:
    """For each slot, the one that faces it at the next vertex along its row or column."""
    facing, own = np.empty((len(columns), 4), np.int64), np.arange(len(columns))
    facing[:, EAST], facing[:, WEST] = 4 * (own + 1) + WEST, 4 * (own - 1) + EAST
    by_column = np.argsort(columns.astype(np.int16), kind="stable")
    facing[by_column, SOUTH] = 4 * np.roll(by_column, -1) + NORTH
    facing[by_column, NORTH] = 4 * np.roll(by_column, 1) + SOUTH
    return facing.ravel()


def _ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every number in some ranges, after the range that it is in."""
    owners = np.repeat(np.arange(len(starts)), stops - starts)
    return owners, np.arange(len(owners)) + (stops - np.cumsum(stops - starts))[owners]
