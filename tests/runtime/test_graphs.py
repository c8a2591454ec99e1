"""One graph serves all weights of a shape, each with its own numbers."""

import re
from compression import zstd
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CLASSES, PIXEL_HEAD, random_weights, weights_info

from rsmap.core.errors import WeightsError
from rsmap.core.legend import LandClass
from rsmap.core.scaling import Scaling
from rsmap.models.scorer import load_scorer
from rsmap.models.weights.file import read_weights
from rsmap.models.weights.info import FromLabels
from rsmap.runtime import graph
from rsmap.runtime.cpu import CompiledBackend
from rsmap.runtime.shipped_graphs import wanted_graphs

SMALLEST = {"width": 8, "depths": [1], "kan": False, "dct": False, "gsfe": False}
MANY = tuple(LandClass(name=f"class {n}", colour="#102030") for n in range(40))


def scaling(bands, level, **more):
    return Scaling(white=0.3, mean=(level,) * bands, std=(level / 2,) * bands, **more)


def from_labels(bands, level, outputs):
    labels = FromLabels(colours=scaling(3, level), start_outputs=outputs, pixel_size=level)
    names = tuple(f"band {n}" for n in range(bands))
    own = {"bands": names, "scaling": scaling(bands, level + 9), "cloud_output": True}
    return own | {"from_labels": labels}


def adapted(level, outputs, keeps_decoder):
    own = from_labels(4, level, outputs)
    own["from_labels"] = own["from_labels"].model_copy(update={"keeps_decoder": keeps_decoder})
    return own | {"head": "pixel", "scaling": scaling(4, level, bits=16)}


PAIRS = {
    "from a dense head": (adapted(90, 11, False), adapted(50, 5, False)),
    "from a pixel head": (adapted(90, 11, True), adapted(50, 5, True)),
    "dense": ({"cloud_output": True}, {"scaling": scaling(3, 60, smooth_chroma=True)}),
    "pixel": (PIXEL_HEAD, PIXEL_HEAD),
    "from labels": (from_labels(4, 90, 11), from_labels(1, 50, 5)),
}


def assert_scores_are_torchs(weights):
    blank = weights.info.blank_chips(1)
    most = 255 if blank.dtype == np.uint8 else 5000
    chips = np.random.default_rng(0).integers(0, most, blank.shape, blank.dtype)
    expected = load_scorer(weights)(torch.from_numpy(chips)).numpy().astype(float)
    scores = CompiledBackend(weights, "fp32", 1).score(chips)
    assert scores.shape == expected.shape
    assert np.abs(scores - expected).max() <= (1 if weights.info.head == "pixel" else 1e-4)


@pytest.mark.parametrize("kind", PAIRS)
def test_other_numbers_and_classes_need_no_export_and_give_their_own_scores(kind, monkeypatch):
    first, second = PAIRS[kind]
    other = second | {"seed": 1, "temperature": 0.4, "classes": MANY, "min_area": 3}
    for name, changes in (("first", first), ("second", other)):
        assert_scores_are_torchs(
            read_weights(random_weights(Path(name), options=SMALLEST, **changes))
        )
        monkeypatch.setattr(torch.export, "export", None)


def test_the_default_networks_graphs_are_shipped_and_name_no_folder():
    for path in wanted_graphs():
        assert path.exists(), "Run: python -m rsmap.runtime.shipped_graphs"
        assert not re.search(rb"site-packages|\.py\b", zstd.decompress(path.read_bytes()))


def test_a_file_that_is_replaced_is_not_compiled_under_the_earlier_ones_name():
    earlier = read_weights(random_weights(Path("w"), options=SMALLEST, temperature=2))
    random_weights(Path("w"), seed=1, options=SMALLEST, temperature=2)
    with pytest.raises(WeightsError, match="was replaced"):
        CompiledBackend(earlier, "fp32", 1)
    random_weights(Path("w"), options=SMALLEST, temperature=2)
    assert_scores_are_torchs(earlier)


@pytest.mark.parametrize(
    "changes",
    [
        {"options": {"width": 8, "depths": [1, 1, 1, 1], "spline_rank": 2, "dct_cutoff": 0.251}},
        {"scaling": scaling(3, 90)},
        {"head": "chip"},
        {"model": "lace_net"},
        PIXEL_HEAD,
    ],
)
def test_what_changes_the_operations_changes_the_shape(changes):
    same = weights_info(classes=CLASSES[:2], limits=("Some.",), scores={"iou": 0.5})
    assert graph.shape_of(weights_info()) == graph.shape_of(same)
    assert graph.shape_of(weights_info()) != graph.shape_of(weights_info(**changes))


def test_a_graph_is_made_again_for_other_code_and_not_for_other_comments(
    tiny_weights, tmp_path, monkeypatch
):
    def name(code):
        (folder := tmp_path / str(len(code))).mkdir()
        (folder / "network.py").write_text(code)
        monkeypatch.setattr(graph, "MODELS", folder)
        return graph.graph_name(load_scorer(weights), graph.shape_of(weights.info))

    weights = read_weights(tiny_weights)
    assert name("x = 1") == name('"""Why."""\nx = 1  # why') != name("x = 12")
