import json
from pathlib import Path

import numpy as np
import pytest
from helpers import weights_info
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from rsmap.core.errors import WeightsError
from rsmap.models.weights import integrity
from rsmap.models.weights.file import read_weights, write_weights
from rsmap.models.weights.registry import SHIPPED

MATRIX = np.random.default_rng(0).normal(size=(96, 300)).astype(np.float32)


def without_checksum(path, source=None):
    """The same weights as format 2 holds them."""
    with safe_open(source or path, "numpy") as file:
        fields = json.loads(file.metadata()["rsmap"]) | {"format_version": 2}
    fields.pop("checksum", None)
    save_file(load_file(source or path), path, {"rsmap": json.dumps(fields, indent=1)})
    return path


def zeroed(path, count):
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + count] = bytes(count)
    Path("zeroed").write_bytes(content)
    return Path("zeroed")


def test_one_changed_bit_of_a_tensor_or_of_the_metadata_is_refused():
    write_weights(path := Path("w"), weights_info(), {"matrix": MATRIX})
    content = path.read_bytes()
    assert np.array_equal(read_weights(path).tensors()["matrix"], MATRIX)
    for changed in (
        content[:-4] + bytes([content[-4] ^ 1]) + content[-3:],
        content.replace(b"0.275", b"0.375"),
    ):
        Path("changed").write_bytes(changed)
        with pytest.raises(WeightsError, match=r"damaged.*checksum"):
            read_weights(Path("changed"))


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.safetensors")), ids=lambda path: path.stem)
def test_a_damaged_copy_of_shipped_weights_is_refused(path):
    with pytest.raises(WeightsError, match=r"damaged.*checksum"):
        read_weights(zeroed(path, 16))
    edited = without_checksum(Path("edited"), path)
    assert read_weights(edited).info.classes == read_weights(path).info.classes
    with pytest.raises(WeightsError, match=r"damaged.*zeros"):
        read_weights(zeroed(edited, 65536))


def test_a_shipped_file_with_changed_metadata_is_refused(monkeypatch):
    monkeypatch.setattr(integrity, "SHIPPED", Path.cwd().resolve())
    content = (SHIPPED / "sentinel2_fg_swin_kan.safetensors").read_bytes()
    Path("w").write_bytes(content.replace(b"0.275", b"0.375", 1))
    with pytest.raises(WeightsError, match="damaged"):
        read_weights(Path("w"))


@pytest.mark.parametrize("int8", [False, True])
def test_zeros_in_a_file_with_no_checksum_are_told_from_untrained_rows(int8):
    untrained = MATRIX * (np.arange(96) > 20)[:, None].astype(np.float32)
    write_weights(Path("w"), weights_info(), {"a": untrained, "b": 0 * MATRIX[:9]}, int8=int8)
    assert read_weights(without_checksum(Path("w"))).info.format_version == 2
    with pytest.raises(WeightsError, match="a part of a has been replaced by zeros"):
        read_weights(zeroed(Path("w"), integrity.DISK_BLOCK))


@pytest.mark.parametrize(
    ("name", "value"), [("x", np.nan), ("x", -np.inf), ("pixel:x", 1e30), ("n.running_var", -1)]
)
def test_values_that_no_training_gives_are_refused(name, value):
    write_weights(Path("w"), weights_info(), {name: np.array([1, value], np.float32)})
    with pytest.raises(WeightsError, match=f"damaged: {name}"):
        read_weights(without_checksum(Path("w")))


def test_a_network_whose_scores_are_not_finite_makes_no_map(map_of, network, scene, monkeypatch):
    score = network.score
    monkeypatch.setattr(network, "score", lambda chips: score(chips) * np.nan)
    with pytest.raises(WeightsError, match="not finite"):
        map_of(scene)
