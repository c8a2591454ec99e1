import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import numpy as np
import pytest
import torch
from helpers import landscape_chips, random_weights
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rsmap.core.choices import ModelName
from rsmap.core.errors import OptionError
from rsmap.models.scorer import ChipScorer, load_scorer, untrained_network
from rsmap.models.weights.file import read_weights
from rsmap.models.weights.registry import find_weights
from rsmap.runtime import Network, cpu, devices
from rsmap.runtime.cache import cached
from rsmap.runtime.cpu import CompiledBackend
from rsmap.runtime.gpu import TorchBackend

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")


@pytest.fixture(scope="module")
def chips():
    return landscape_chips(7)


@pytest.fixture(scope="module")
def tiny(tiny_weights):
    return read_weights(tiny_weights)


@pytest.fixture(scope="module")
def reference(tiny, chips):
    return load_scorer(tiny)(torch.from_numpy(chips)).numpy()


def test_the_compiled_network_is_the_torch_one(tiny, chips, reference):
    np.testing.assert_allclose(
        CompiledBackend(tiny, "fp32", None).score(chips), reference, atol=1e-4
    )


def test_a_chip_head_is_a_grid_of_one_cell(tmp_path, chips):
    weights = read_weights(random_weights(tmp_path / "chip.safetensors", head="chip"))
    assert CompiledBackend(weights, "fp32", 1).score(chips).shape == (7, 1, 1, 4)


def test_scores_do_not_depend_on_workers_or_on_who_else_is_scoring(tiny, chips):
    alone = CompiledBackend(tiny, "auto", 1).score(chips)
    shared = CompiledBackend(tiny, "auto", 2)
    with ThreadPoolExecutor(3) as pool:
        parts = list(pool.map(shared.score, np.array_split(chips, 3)))
    assert np.array_equal(np.concatenate(parts), alone)


def test_a_first_run_gives_the_scores_of_later_ones(tiny, chips, tmp_path, monkeypatch):
    monkeypatch.setenv("RSMAP_CACHE", str(tmp_path))
    first, later = (CompiledBackend(tiny, "auto", 1).score(chips) for _ in range(2))
    assert np.array_equal(first, later)


def test_a_damaged_cache_is_made_again(tiny, chips, reference, tmp_path, monkeypatch):
    monkeypatch.setenv("RSMAP_CACHE", str(tmp_path))
    CompiledBackend(tiny, "fp32", 1)
    next(tmp_path.glob("*.blob")).write_bytes(b"cut short")
    np.testing.assert_allclose(CompiledBackend(tiny, "fp32", 1).score(chips), reference, atol=1e-4)
    monkeypatch.setattr(cpu, "_filled", None)
    assert CompiledBackend(tiny, "fp32", 1).description == "OpenVINO fp32 on the CPU"


def test_a_whole_file_that_openvino_refuses_is_made_again(
    tiny, chips, reference, tmp_path, monkeypatch
):
    monkeypatch.setenv("RSMAP_CACHE", str(tmp_path))
    monkeypatch.setattr(cpu, "_fingerprint", lambda *_: "tiny.blob")
    cached("tiny.blob", lambda: (None, bytes(1000)), len)
    np.testing.assert_allclose(CompiledBackend(tiny, "fp32", 1).score(chips), reference, atol=1e-4)
    assert (tmp_path / "tiny.blob").stat().st_size > 10_000


def test_the_first_run_says_that_it_compiles_and_prints_no_librarys_noise(tiny, scene, tmp_path):
    run = [sys.executable, "-c", "from rsmap.cli import main; main()", "classify", scene]
    run += ["--weights", tiny.path, "--device", "cpu"]
    environment = os.environ | {"RSMAP_CACHE": str(tmp_path / "cache")}
    first, second = (
        subprocess.run(
            [*run, "-o", name], env=environment, capture_output=True, text=True, check=True
        ).stderr.splitlines()
        for name in ("first", "second")
    )
    first.remove("Exporting a network of this shape, which is done once.")
    first.remove("Compiling fg_swin_kan for this CPU. Later runs skip this.")
    assert len(first) == len(second)


def test_a_warm_run_needs_no_torch_and_starts_no_telemetry(tiny, scene, tmp_path):
    CompiledBackend(tiny, "auto", 1)
    script = (
        "import rsmap, sys\n"
        "rsmap.classify(sys.argv[1], weights=sys.argv[2], device='cpu').save()\n"
        "print([m for m in ('torch', 'openvino', 'openvino_telemetry') if sys.modules.get(m)])"
    )
    (home := tmp_path / "home").mkdir()
    run = [sys.executable, "-c", script, scene, tiny.path]
    printed = subprocess.check_output(run, env=os.environ | {"HOME": str(home)}, text=True)
    assert printed.strip() == "['openvino']"
    assert list(home.iterdir()) == []


@pytest.mark.parametrize("batch_size", [1, 3, 16])
def test_the_torch_back_end_pads_and_splits_batches(tiny, chips, reference, batch_size):
    scores = TorchBackend(tiny, "cpu", batch_size=batch_size).score(chips)
    np.testing.assert_allclose(scores, reference, atol=1e-5)


def test_half_precision_stays_close(tiny, chips, reference):
    scores = TorchBackend(tiny, "cpu", "bf16", batch_size=2).score(chips[:2])
    assert 0 < np.abs(scores - reference[:2]).max() < 0.03


def test_fused_splines_give_the_same_scores(tiny, chips, reference):
    backend = TorchBackend(tiny, "cpu", batch_size=7)
    if not backend.fuse_splines():
        pytest.skip("torch.compile has no C compiler here")
    np.testing.assert_allclose(backend.score(chips), reference, atol=1e-4)


def test_without_a_compiler_the_splines_run_unfused(tiny, chips, reference, monkeypatch):
    def no_compiler(*_):
        raise RuntimeError

    monkeypatch.setattr(torch, "compile", lambda *_, **__: no_compiler)
    backend = TorchBackend(tiny, "cpu", batch_size=7)
    assert not backend.fuse_splines()
    np.testing.assert_allclose(backend.score(chips), reference, atol=1e-5)


@pytest.mark.parametrize("model", get_args(ModelName))
def test_no_network_reads_a_value_back_or_sends_one_which_a_cuda_graph_could_not_hold(model):
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            tensors = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x) and x.ndim]
            devices_seen.update(tensor.device.type for tensor in tensors)
            return operation(*args, **kwargs or {})

    devices_seen, info = set(), find_weights("sentinel2", model).info
    with torch.device("meta"):  # where no value can be read
        scorer = ChipScorer(untrained_network(info), info).to("meta").eval()
    with Watch(), torch.no_grad():
        scorer(torch.zeros(2, 3, 224, 224, dtype=torch.uint8, device="meta"))
    assert devices_seen == {"meta"}


def test_a_missing_gpu_and_int8_without_ranges_are_refused(tiny, monkeypatch):
    monkeypatch.setattr(devices, "_gpu", lambda: None)
    with pytest.raises(OptionError, match="--device cpu"):
        Network(tiny, device="cuda").load()
    with pytest.raises(OptionError, match="activation ranges"):
        Network(tiny, precision="int8").load()
    with pytest.raises(OptionError, match="is for CPUs"):
        TorchBackend(tiny, "cuda", "int8")


@needs_gpu
@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 2e-3), ("auto", 1e-2), ("bf16", 5e-2)]
)
def test_the_gpu_gives_the_cpus_scores_to_many_threads(
    tiny, chips, reference, precision, tolerance
):
    backend = Network(tiny, precision=precision, batch_size=4).load()
    with ThreadPoolExecutor(4) as pool:
        for scores in pool.map(backend.score, [chips] * 8):
            np.testing.assert_allclose(scores, reference, atol=tolerance)
    assert "cuda" in backend.description


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory (MPS allocated)")]
)
def test_a_gpu_out_of_memory_halves_its_batch(tiny_weights, error):
    backend = TorchBackend(read_weights(tiny_weights), "cpu", batch_size=8)
    chips = np.random.default_rng(0).integers(0, 255, (5, 3, 224, 224), np.uint8)
    expected, scorer, room, tried = backend.score(chips), backend._scorer, 2, []

    def cramped(batch):
        tried.append(len(batch))
        if len(batch) > room:
            raise error
        return scorer(batch)

    backend._scorer = cramped
    np.testing.assert_allclose(backend.score(chips), expected, atol=1e-5)
    assert tried == [8, 4, 2, 2, 2]
    room = 0
    with pytest.raises(OptionError, match="no memory free"):
        backend.score(chips)
