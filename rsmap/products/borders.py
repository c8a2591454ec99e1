"""The borders between a tile's regions as one graph, and its thinning to fewer vertices.

A border is held once for both of its regions, so no thinning can open a gap between them.
"""

from collections.abc import Iterable

import numpy as np

from rsmap.core.regions import Joints

EAST, SOUTH, WEST, NORTH = range(4)
PIXEL = 8
"""The side of a pixel, in the units of vertices' places."""
BAND_BITS = 6
"""Vertices are looked up in bands of rows, each 2 to this power of those units high."""
KEPT = np.iinfo(np.int64).max
SHUFFLE = 2654435761
"""Spreads numbers evenly, so that many of a row of equal corners go in each round."""


class Borders:
    """Each vertex has a slot for each heading, numbered `4 * vertex + heading`.

    `codes` has a frame one pixel wide that differs from all inside it. At each of `joints` there
    are two vertices, between which a line passes.
    """

    def __init__(self, codes: np.ndarray, joints: Joints | None = None) -> None:
        upright, level = codes[:, :-1] != codes[:, 1:], codes[:-1] != codes[1:]
        turns = (upright[:-1] | upright[1:]) & (level[:, :-1] | level[:, 1:])
        rows, columns = np.divmod(places := np.flatnonzero(turns), turns.shape[1])
        self.x, self.y = PIXEL * columns, PIXEL * rows
        width = codes.shape[1]
        self.on_right = np.add.outer(rows * width + columns, (width + 1, width, 0, 1))
        """For each slot, the pixel on the right of the way out; the left one is the one before."""
        beside = codes.take(self.on_right)
        self.is_used = beside != np.roll(beside, 1, axis=1)
        self.far_slot = _facing_slots(columns)
        """The slot at the other end of each slot's edge."""
        self._jaws = np.empty(0, int)
        """Both vertices of each joint."""
        if joints:
            at = (joints.rows + 1) * turns.shape[1] + joints.columns + 1
            self._split(np.searchsorted(places, at), np.where(joints.is_falling, WEST, EAST))
        ways = self.is_used.view(np.uint8) @ (1 << np.arange(4, dtype=np.uint8))
        # The tile's own edge stays as it is, so that its neighbours still fit.
        is_inner = (self.y % self.y.max() > 0) & (self.x % self.x.max() > 0)
        self._is_free = is_inner & (np.bitwise_count(ways) == 2)
        """A corner of one border, not a junction."""
        self._ways = ways * self._is_free
        self._is_alive = np.ones(len(ways), bool)
        firsts = 4 * np.arange(len(ways))
        self._own_slots = np.stack(
            [firsts + np.where(ways & 1, EAST, WEST), firsts + np.where(ways & 2, SOUTH, NORTH)]
        )

    def _split(self, vertices: np.ndarray, sides: np.ndarray) -> None:
        """Give each one's edges to the south and to one side to a new vertex in the same place."""
        twins = len(self.x) + np.arange(len(vertices))
        own = np.r_[np.arange(len(self.x)), vertices]
        self.x, self.y, self.on_right = self.x[own], self.y[own], self.on_right[own]
        self.is_used = np.concatenate([self.is_used, np.zeros((len(twins), 4), bool)])
        new_slot = np.arange(len(self.far_slot))
        for heading in (SOUTH, sides):
            new_slot[4 * vertices + heading] = 4 * twins + heading
            self.is_used[vertices, heading], self.is_used[twins, heading] = False, True
        self.far_slot = new_slot.take(self.far_slot.reshape(-1, 4)[own].ravel(), mode="clip")
        self._jaws = np.r_[vertices, twins]

    def trim(self, sides: Iterable[bool]) -> None:
        """Move the top, left, bottom and right edges, or some of them, half a pixel inward."""
        top, left, bottom, right = (PIXEL // 2 * side for side in sides)
        self.x = self.x.clip(left, self.x.max() - right)
        self.y = self.y.clip(top, self.y.max() - bottom)

    def open_joints(self) -> None:
        """Pull apart the vertices that cutting steps has not, each into its own pixel."""
        jaws = self._jaws[self._ways[self._jaws] > 0]
        self.x[jaws] += np.where(self.is_used[jaws, EAST], 1, -1)
        self.y[jaws] += np.where(self.is_used[jaws, SOUTH], 1, -1)

    def cut_steps(self) -> None:
        """Go through the middle of each step of one pixel. None moves far enough to cross."""
        for along, back, sides in ((SOUTH, NORTH, (EAST, WEST)), (EAST, WEST, (NORTH, SOUTH))):
            place = self.y if along == SOUTH else self.x
            for side, other_side in (sides, sides[::-1]):
                first = np.flatnonzero(self._ways == (1 << along | 1 << side))
                second = self.far_slot[4 * first + along] >> 2
                is_step = self._ways[second] == (1 << back | 1 << other_side)
                is_step &= place[second] - place[first] == PIXEL
                first, second = first[is_step], second[is_step]
                place[first] += PIXEL // 2
                self._ways[first] = self._ways[second] = 0
                self._bypass(second)

    def thin(self, area: float, pinned: np.ndarray) -> None:
        """Drop corners that cut off up to `area` pixels, smallest first (Visvalingam and Whyatt).

        Each round takes all that are smaller than both their neighbours. That is several times
        faster than shapely's `coverage_simplify`, which takes them one by one. No border
        moves over the centre of a pixel that is true in `pinned`.
        """
        count = len(self.x)
        rows, columns = np.divmod(np.flatnonzero(pinned), pinned.shape[1])
        self.x = np.r_[self.x, PIXEL * columns + PIXEL // 2]
        self.y = np.r_[self.y, PIXEL * rows + PIXEL // 2]
        self._is_alive = np.r_[self._is_alive, np.ones(len(rows), bool)]
        keys = (self.y >> BAND_BITS << 32) + self.x
        by_band = np.argsort(keys)
        ranks = np.full(count, KEPT)
        tie_breaks = np.arange(count) * SHUFFLE % (1 << 32)
        changed = np.flatnonzero(self._is_free)
        while True:
            doubled = np.abs(self._cross(changed, *self._ends(changed)))
            ranks[changed] = np.where(
                doubled <= 2 * PIXEL**2 * area, doubled << 32 | tie_breaks[changed], KEPT
            )
            if not len(waiting := np.flatnonzero(ranks < KEPT)):
                return
            corners = waiting[ranks[waiting] < ranks[self._ends(waiting)].min(0)]
            by_band = by_band[self._is_alive[by_band]]
            is_straight = ranks[corners] >> 32 == 0
            is_clear = is_straight | ~self._holds_vertex(corners, by_band, keys[by_band])
            ranks[corners] = KEPT  # until a neighbour goes
            corners = self._not_doubling(corners[is_clear])
            is_changed = np.zeros(count, bool)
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
        x, y = self.x[triangles], self.y[triangles]
        top, bottom = y.min(0), y.max(0)
        owners, band = _ranges(top >> BAND_BITS, (bottom >> BAND_BITS) + 1)
        starts = np.searchsorted(keys, (band << 32) + x.min(0)[owners])
        stops = np.searchsorted(keys, (band << 32) + x.max(0)[owners], "right")
        searches, found = _ranges(starts, stops)
        owners, point = owners[searches], others[found]
        heights = self.y[point]
        near = np.flatnonzero((heights >= top[owners]) & (heights <= bottom[owners]))
        owners, point = owners[near], point[near]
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
