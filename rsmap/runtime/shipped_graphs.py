"""The graphs that come with rsmap. After a change to a network's code, write them again with
`python -m rsmap.runtime.shipped_graphs`."""

from pathlib import Path

import torch

from rsmap.core.choices import DEFAULT_MODEL
from rsmap.models.scorer import scorer_of, untrained_network
from rsmap.models.weights.info import WeightsInfo
from rsmap.models.weights.registry import shipped_weights
from rsmap.runtime.graph import SHIPPED, exported, graph_name, shape_of


def wanted_graphs() -> dict[Path, WeightsInfo]:
    graphs = {}
    for shape in (shape_of(own.info) for own in shipped_weights(DEFAULT_MODEL).values()):
        with torch.device("meta"):
            scorer = scorer_of(untrained_network(shape), shape)
        graphs[SHIPPED / f"{graph_name(scorer, shape)}.graph"] = shape
    return graphs


if __name__ == "__main__":
    wanted = wanted_graphs()
    SHIPPED.mkdir(exist_ok=True)
    for path in set(SHIPPED.iterdir()) - wanted.keys():
        path.unlink()
    for path in wanted.keys() - set(SHIPPED.iterdir()):
        path.write_bytes(exported(wanted[path], path.stem))
