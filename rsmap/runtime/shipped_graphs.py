"""The graphs that come with rsmap. After a change to a network's code, write them again with
`python -m rsmap.runtime.shipped_graphs`."""

from collections.abc import Iterator
from pathlib import Path

import torch

from rsmap.core.choices import DEFAULT_MODEL
from rsmap.models.scorer import scorer_of, untrained_network
from rsmap.models.weights.info import FromLabels, WeightsInfo
from rsmap.models.weights.registry import shipped_weights
from rsmap.runtime.graph import SHIPPED, exported, graph_name, shape_of


def wanted_graphs() -> dict[Path, WeightsInfo]:
    graphs = {}
    for shape in map(shape_of, _common_weights()):
        with torch.device("meta"):
            scorer = scorer_of(untrained_network(shape), shape)
        graphs[SHIPPED / f"{graph_name(scorer, shape)}.graph"] = shape
    return graphs


def _common_weights() -> Iterator[WeightsInfo]:
    """The default network's, and what `train --labels` makes of them."""
    for weights in shipped_weights(DEFAULT_MODEL).values():
        yield (info := weights.info)
        if info.head == "dense":
            labels = FromLabels(colours=info.scaling, start_outputs=info.outputs, pixel_size=1)
            scaling = info.scaling.model_copy(update={"smooth_chroma": False})
            yield info.model_copy(update={"from_labels": labels, "scaling": scaling})


if __name__ == "__main__":
    wanted = wanted_graphs()
    SHIPPED.mkdir(exist_ok=True)
    for path in set(SHIPPED.iterdir()) - wanted.keys():
        path.unlink()
    for path in wanted.keys() - set(SHIPPED.iterdir()):
        path.write_bytes(exported(wanted[path], path.stem))
