import json

import numpy as np
import pytest
from helpers import colour_weights, weights_info
from safetensors.numpy import save_file

from rsmap.core.errors import WeightsError
from rsmap.models.scorer import load_scorer
from rsmap.models.weights import backbones
from rsmap.models.weights.file import read_weights, write_weights
from rsmap.models.weights.registry import NAMES, find_weights, suited_to

SATELLITE = NAMES[0]


def test_int8_storage_keeps_each_row_to_a_part_in_250(tmp_path):
    matrix = (
        np.random.default_rng(0).normal(size=(64, 512)) * np.logspace(-4, 2, 64)[:, None]
    ).astype("f4")
    tensors = {"matrix": matrix, "bias": matrix[0], "alpha": np.array(0.5, "f4")}
    write_weights(tmp_path / "w", weights_info(), tensors, int8=True)
    weights = read_weights(tmp_path / "w")
    stored = weights.tensors()
    assert weights.info == weights_info()
    assert (np.abs(stored["matrix"] - matrix).max(1) <= np.abs(matrix).max(1) / 250).all()
    assert np.array_equal(stored["bias"], matrix[0].astype(np.float16))
    assert stored["alpha"].shape == ()
    assert weights.path.stat().st_size < matrix.nbytes / 3


def test_a_file_that_lacks_tensors_is_never_run(tmp_path):
    with pytest.raises(WeightsError, match="missing or wrong"):
        load_scorer(read_weights(colour_weights(tmp_path / "w")))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "newer rsmap"),
        ({"ground_size": -1}, "ground_size"),
        (None, "not an rsmap"),
    ],
)
def test_other_safetensors_files_are_refused(tmp_path, change, message):
    metadata = change and {"rsmap": json.dumps(weights_info().model_dump() | change)}
    save_file({"x": np.zeros(1)}, tmp_path / "w", metadata)
    with pytest.raises(WeightsError, match=message):
        read_weights(tmp_path / "w")


def test_format_1_opens_unchanged(tmp_path):
    fields = {
        "format_version": 1,
        "model": "csat",
        "head": "dense",
        "classes": [{"name": name, "colour": "#123456", "water": False} for name in "ab"],
        "bands": ["red", "green", "blue"],
        "scaling": {"white": 0.275, "mean": [1, 2, 3], "std": [4, 5, 6], "smooth_chroma": True},
        "ground_size": 10,
        "training": {"data": "", "terms": "", "split": {"seed": 0}, "recipes": []},
    }
    save_file({"x": np.ones(1)}, tmp_path / "w", {"rsmap": json.dumps(fields)})
    weights = read_weights(tmp_path / "w")
    assert weights.info.model_dump(mode="json", exclude_unset=True) == fields
    assert (weights.info.scaling.units, weights.info.scaling.span(2)) == ("reflectance", (0, 0.275))
    assert (list(weights.tensors()), weights.seen_digests()) == (["x"], set())


def test_a_pickle_or_a_truncated_file_is_refused(tmp_path, tiny_weights):
    for content in (b"\x80\x04K\x01.", tiny_weights.read_bytes()[:-100]):
        (tmp_path / "w").write_bytes(content)
        with pytest.raises(WeightsError, match="not an rsmap weights file"):
            find_weights(tmp_path / "w", None)


def test_an_unreachable_hub_says_how_to_work_offline(monkeypatch, tmp_path):
    def unreachable(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    (tmp_path / "swin.safetensors").write_bytes(b"backbone")
    backbone = backbones.Backbone(
        repo="nobody/swin", sha256=backbones.sha256_of(tmp_path / "swin.safetensors")
    )
    with pytest.raises(WeightsError, match=r"swin\.safetensors, and set RSMAP_TRUNKS"):
        backbones.fetch_backbone(backbone)

    monkeypatch.setenv("RSMAP_TRUNKS", str(tmp_path))
    assert backbones.fetch_backbone(backbone) == tmp_path / "swin.safetensors"
    (tmp_path / "swin.safetensors").write_bytes(b"another")
    with pytest.raises(WeightsError, match="checksum"):
        backbones.fetch_backbone(backbone)


@pytest.mark.parametrize(
    ("size", "is_rgb_image", "name"),
    [
        (0.3, True, "aerial"),
        (2, False, "aerial"),
        (3, False, SATELLITE),
        (5, True, "aerial"),
        (30, False, SATELLITE),
    ],
)
def test_weights_are_chosen_by_the_scene(size, is_rgb_image, name):
    assert suited_to(size, is_rgb_image)[0] == name
