"""A block's scores in a file that outlives the process. Never a pickle: folders get shared."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from rsmap.core.chips import Index
from rsmap.core.grid import Box
from rsmap.inference.overview import Thumbnail
from rsmap.inference.scene_check import SceneCheck
from rsmap.inference.score import ScoredBlock
from rsmap.io.publish import replacing

STORED_AS = {"flags": "cues", "check": "plots"}
# NumPy parses headers with `ast`, which fails now and then in threads before Python 3.11.8.
_reading = threading.Lock()


def kept_block(folder: Path, index: Index, score: Callable[[], ScoredBlock]) -> ScoredBlock:
    path = folder / "{}-{}.npz".format(*index)
    unusable = suppress(OSError, EOFError, ValueError, KeyError, BadZipFile)
    with unusable, _reading, np.load(path) as kept:
        return ScoredBlock(
            kept["cues"],
            list(map(tuple, kept["chips"].tolist())),
            kept["scores"],
            str(kept["backend"]),
            SceneCheck(*kept["plots"].tolist()),
            Thumbnail(Box(*kept["box"].tolist()), kept["planes"]),
            kept["signs"],
        )
    block = score()
    if block.thumbnail:  # else it is empty, and as quick to read again
        arrays = {STORED_AS.get(name, name): value for name, value in block._asdict().items()}
        with replacing(path) as temporary:
            np.savez(temporary, **arrays.pop("thumbnail")._asdict(), **arrays)
    return block
