import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import ROOT, TINY, landscape_chips, random_weights

from rsmap.io.signatures import is_onnx
from rsmap.models.scorer import load_scorer
from rsmap.models.weights.file import read_weights


@pytest.mark.parametrize(
    ("model", "head"), [*zip(TINY, ("dense", "chip", "dense", "chip", "chip"), strict=True)]
)
def test_onnx_gives_torchs_probabilities_for_any_batch(command, model, head):
    weights = random_weights(Path("w"), model=model, options=TINY[model], head=head, temperature=2)
    assert command("export", weights, "-o", "w.onnx")[0] == 0
    session = onnxruntime.InferenceSession("w.onnx")
    chips = landscape_chips(3)
    expected = load_scorer(read_weights(weights))(torch.from_numpy(chips))
    for count in (1, 3):
        (found,) = session.run(["probabilities"], {"chips": chips[:count]})
        np.testing.assert_allclose(found, expected[:count], atol=1e-4)
    assert json.loads(session.get_modelmeta().custom_metadata_map["rsmap"])["model"] == model
    assert str(ROOT).encode() not in Path("w.onnx").read_bytes()
    assert is_onnx(Path("w.onnx"))  # so --overwrite may replace it


def test_export_replaces_nothing_unasked(command):
    weights = random_weights(Path("w"))
    Path("mine.onnx").write_text("mine")
    assert "--overwrite" in command("export", weights, "-o", "mine.onnx")[2]
    assert "leaves it" in command("export", weights, "-o", "mine.onnx", "--overwrite")[2]
    assert "an input of this command" in command("export", weights, "-o", "w", "--overwrite")[2]
    assert Path("mine.onnx").read_text() == "mine"
