"""A weights file as one ONNX model, for programs that have no rsmap."""

import logging
import warnings
from pathlib import Path

import torch

from rsmap.io.publish import replacing
from rsmap.models.scorer import load_scorer
from rsmap.models.weights.file import METADATA_KEY, Weights

OPSET = 18


def export_onnx(weights: Weights, path: Path) -> None:
    """It takes any number of chips, and gives probabilities as `Backend.score` does."""
    example = torch.from_numpy(weights.info.blank_chips(2))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            load_scorer(weights),
            (example,),
            input_names=["chips"],
            output_names=["probabilities"],
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    if program is None:
        raise RuntimeError("torch.onnx.export returned no program")
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of the machine that exported
    program.model.metadata_props[METADATA_KEY] = weights.info.model_dump_json()
    with replacing(path) as temporary:
        program.save(temporary, external_data=False)
