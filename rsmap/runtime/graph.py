"""A network's operations as an OpenVINO graph that holds none of its numbers.

Exporting one from torch takes longer than all the rest of a first run. So those of the default
network come with rsmap, any other is exported once, and each serves all weights of its shape.
"""

import ast
import hashlib
import json
import logging
from collections.abc import Buffer, Callable, Iterable
from compression import zstd
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rsmap.core.legend import LandClass
from rsmap.core.scaling import Scaling
from rsmap.io.scratch import temporary_folder
from rsmap.models.scorer import ChipScorer, scorer_of, untrained_network
from rsmap.models.weights.info import FromLabels, WeightsInfo
from rsmap.runtime.cache import cached
from rsmap.runtime.intel import ov

log = logging.getLogger(__name__)

SHIPPED = Path(__file__).with_name("graphs")
MODELS = Path(__file__).parents[1] / "models"
NOT_IN_A_GRAPH = "int8.py", "listing.py"
NOT_OF_A_SHAPE = {
    *("format_version", "backbone", "coarsest", "min_area", "temperature"),
    *("read_with", "training", "limits", "scores"),
}
CHIPS, SCORES, INTO, OUT_OF = "chips", "scores", "into:", "out of:"
CLASSES, START_OUTPUTS, MIXED_BANDS = 97, 89, 23
"""A graph is exported with these counts, and then leaves open every size that is one of them."""
OPEN_SIZES = CLASSES, CLASSES + 1, START_OUTPUTS, MIXED_BANDS


def graph_for(scorer: ChipScorer, info: WeightsInfo) -> Any:
    """Its inputs are the chips and each of `tensors_of` the scorer. Its outputs are the scores,
    and what goes into and comes out of each layer that int8 may replace."""
    shape = shape_of(info)
    name = graph_name(scorer, shape)
    if (shipped := SHIPPED / f"{name}.graph").exists():
        return _unpacked(shipped.read_bytes())
    return cached(
        f"{name}.graph", lambda: (_unpacked(made := exported(shape, name)), made), _unpacked
    )


def tensors_of(scorer: ChipScorer) -> dict[str, Tensor]:
    return dict(scorer.named_parameters()) | dict(scorer.named_buffers())


def shape_of(info: WeightsInfo) -> WeightsInfo:
    """All of a file that a graph is made from, without any number that training found."""

    def plain(scaling: Scaling, count: int) -> Scaling:
        white = 1 if scaling.white and scaling.bits == 16 else None
        kept = scaling.model_dump(include={"bits", "smooth_chroma"})
        return Scaling(mean=(0,) * count, std=(1,) * count, white=white, **kept)

    bands, labels, is_pixel = len(info.bands), info.from_labels, info.head == "pixel"
    if labels:
        bands = bands if is_pixel or info.scaling.smooth_chroma else MIXED_BANDS
        own = labels.model_dump(exclude={"temperature", "given_bands"})
        own["colours"] = plain(labels.colours, len(labels.colours.mean))
        labels = FromLabels.model_validate(own | {"start_outputs": START_OUTPUTS, "pixel_size": 1})
    fields = info.model_dump(exclude=NOT_OF_A_SHAPE, by_alias=False) | {
        "classes": [LandClass(name=f"class {n}", colour="#000000") for n in range(CLASSES)],
        "cloud_output": info.cloud_output or not (labels or is_pixel),  # else just one more output
        "bands": ("band",) * bands,
        "optional_bands": ("band",) * (len(info.inputs) - len(info.bands)),
        "scaling": plain(info.scaling, bands),
        "resolution": 1,
        "from_labels": labels,
    }
    return WeightsInfo.model_validate(fields)


def graph_name(scorer: ChipScorer, shape: WeightsInfo) -> str:
    """Changes with the networks' code, and with the layers that timm gives a backbone."""
    sources = [Path(__file__), *MODELS.glob("*.py"), *MODELS.glob("layers/*.py")]
    code = {path.name: _code_in(path) for path in sources if path.name not in NOT_IN_A_GRAPH}
    sizes = {name: x.shape * ("encoder." in name) for name, x in tensors_of(scorer).items()}
    layers = [type(layer).__name__ for layer in scorer.modules()]
    fields = shape.model_dump(mode="json", exclude_defaults=True)
    digest = hashlib.sha256(json.dumps([fields, layers, sizes, code], sort_keys=True).encode())
    return f"{shape.model}-{digest.hexdigest()[:24]}"


@cache
def _code_in(path: Path) -> str:
    """Without its layout, comments and docstrings."""

    class Undocumented(ast.NodeTransformer):
        def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
            return None if isinstance(node.value, ast.Constant) else node

    return ast.unparse(Undocumented().visit(ast.parse(path.read_bytes())))


class _Emptied(nn.Module):
    """A scorer that takes its tensors as inputs, and gives its layers' values as outputs."""

    def __init__(self, scorer: ChipScorer, note_names: Callable[[Iterable[str]], None]) -> None:
        super().__init__()
        self.scorer, self.note_names = scorer, note_names

    def forward(self, chips: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        values: dict[str, Tensor] = {}

        def note(name: str, _layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            call = f"{len(values)}:{name}"  # the copies keep them from being changed in place
            values.update({INTO + call: inputs[0].clone(), OUT_OF + call: output})
            return output.clone()

        with ExitStack() as hooks:
            for name, layer in self.scorer.network.named_modules():
                if isinstance(layer, nn.Linear | nn.Conv2d | nn.GELU):
                    hooks.enter_context(layer.register_forward_hook(partial(note, name)))
            named = dict(zip(tensors_of(self.scorer), tensors, strict=True))
            values[SCORES] = torch.func.functional_call(self.scorer, named, chips)
        self.note_names(values)
        return tuple(values.values())


def exported(shape: WeightsInfo, name: str) -> bytes:
    log.info("Exporting a network of this shape, which is done once.")
    scorer = scorer_of(untrained_network(shape), shape)
    if graph_name(scorer, shape) != name:
        raise RuntimeError("`shape_of` leaves out a field that changes the network.")
    names = [CHIPS, *tensors_of(scorer)]
    emptied = _Emptied(scorer, names.extend)
    inputs = (
        torch.from_numpy(shape.blank_chips(1)),
        *(x.clone() for x in tensors_of(scorer).values()),
    )
    # OpenVINO would leave every size open, and fuse far fewer kernels.
    sizes = [ov.PartialShape([-1 if n in OPEN_SIZES else n for n in x.shape]) for x in inputs]
    model = ov.convert_model(torch.export.export(emptied, inputs), input=sizes)
    ends = *model.get_parameters(), *model.get_results()
    for number, node in enumerate(model.get_ordered_ops()):  # torch's names are most of the file
        node.friendly_name = str(number)
        for output in node.outputs():
            output.set_names(set())
    for node, own in zip(ends, names, strict=True):
        node.friendly_name = own
    with temporary_folder() as folder:
        ov.save_model(model, folder / "graph.xml", compress_to_fp16=False)
        parts = [(folder / file).read_bytes() for file in ("graph.xml", "graph.bin")]
    return zstd.compress(b"\0".join(parts), 15)


def _unpacked(content: Buffer) -> Any:
    operations, _, constants = zstd.decompress(content).partition(b"\0")
    return ov.Core().read_model(operations, constants)
