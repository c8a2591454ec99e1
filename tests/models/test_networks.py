"""What holds for all five networks."""

import json

import numpy as np
import pytest
import torch
from helpers import TINY, landscape_chips, random_weights
from torch.utils.flop_counter import FlopCounterMode

import rsmap
from rsmap.models.factory import ENCODERS, load_backbone
from rsmap.models.scorer import load_scorer
from rsmap.models.weights.backbones import pinned_backbone
from rsmap.models.weights.file import read_weights
from rsmap.runtime.cpu import CompiledBackend

ABLATIONS = {
    "fg_swin_kan": {"dct": [False], "gsfe": [False], "kan": [False], "spline_rank": [0]},
    "lace_net": {
        "attention": ["ema", "none"],
        "lfe": [False],
        "ceb": [False],
        "after_stage": [0, 1, 3, 4],
        "angles": [(45, 135), (0, 45, 90, 135)],
        "kernel": [3, 7],
        "momentum": [(0.75, 0.75)],
    },
    "fs_lmffnet": {
        "branches": [("spatial", "identity"), ("frequency", "identity"), ("spatial", "frequency")],
        "kernel": [3],
        "weighted": [False],
        "pooling": ["two", "last_stage"],
        "fusion": ["sandglass", "fs_mlp"],
    },
    "rmsenet": {
        "channel_attention": ["se", "none"],
        "mwsa": [False],
        "wavelet": ["db2", "sym4", "coif1", "bior2.2", "rbio2.2"],
        "slave": [False],
        "mfcf": [False],
    },
    "csat": {"attention": ["channel", "spatial", "cbam", "none"], "patch": [32]},
}


def lively(name, **options):
    """A tiny network in which no layer is still at its starting identity."""
    torch.manual_seed(0)
    network = rsmap.create_model(name, 7, **TINY[name] | options)
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return network


def images(count, bands=3):
    return torch.randn(count, bands, 224, 224, generator=torch.Generator().manual_seed(1))


def test_the_published_sizes_are_met(command):
    status, printed, _ = command("models", "--json")
    sizes = {model["name"]: model["paper_parameters"] / 1e6 for model in json.loads(printed)}
    assert status == 0
    assert sizes.pop("fs_lmffnet") == pytest.approx(3.6, rel=0.15)
    published = {"fg_swin_kan": 69.37, "lace_net": 87.34, "rmsenet": 13.26, "csat": 86}
    assert sizes == pytest.approx(published, rel=0.05)
    assert "sentinel2" in command("models")[1]


@pytest.mark.parametrize(("name", "published"), [("lace_net", 15.17e9), ("rmsenet", 3.47e9)])
def test_the_published_multiply_adds_are_met(name, published):
    with torch.device("meta"):
        network = rsmap.create_model(name, 21).to("meta").eval()
        with FlopCounterMode(display=False) as counter:
            network(torch.zeros(1, 3, 224, 224))
    assert counter.get_total_flops() / 2 == pytest.approx(published, rel=0.15)


@pytest.mark.parametrize(("head", "shape"), [("chip", (2, 7)), ("dense", (2, 7, 28, 28))])
@pytest.mark.parametrize("name", TINY)
def test_no_module_is_bypassed_by_either_head(name, head, shape):
    network = lively(name, head=head, in_channels=5)
    logits = network(images(2, bands=5))
    logits.square().sum().backward()
    assert logits.shape == shape
    assert [key for key, p in network.named_parameters() if p.grad is None] == []


@pytest.mark.parametrize("name", TINY)
def test_a_chips_scores_do_not_depend_on_its_batch_or_on_earlier_ones(name):
    network, batch = lively(name, head="dense"), images(3)
    network(batch)
    batch[1:] *= 5
    with torch.no_grad():
        torch.testing.assert_close(network.eval()(batch)[:1], network(batch[:1]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", TINY)
def test_the_compiled_back_end_gives_torchs_labels(name, tmp_path):
    weights = read_weights(random_weights(tmp_path / "w", model=name, options=TINY[name]))
    chips = landscape_chips(1)
    expected = load_scorer(weights)(torch.from_numpy(chips)).numpy()
    scores = CompiledBackend(weights, "fp32", 1).score(chips)
    np.testing.assert_allclose(scores, expected, atol=1e-3)
    assert (scores.argmax(-1) == expected.argmax(-1)).mean() > 0.995


@pytest.mark.parametrize("name", TINY)
def test_every_ablation_changes_the_network_and_leaves_no_module_idle(name):
    whole = lively(name)(images(2))
    for option, values in ABLATIONS[name].items():
        for value in values:
            network = lively(name, **{option: value})
            (ablated := network(images(2))).square().sum().backward()
            assert all(p.grad is not None for p in network.parameters()), (option, value)
            assert ablated.shape == whole.shape
            assert not torch.equal(ablated, whole), (option, value)


@pytest.mark.parametrize(
    ("name", "options"),
    [("lace_net", {}), ("csat", {}), ("csat", {"patch": 32}), ("fg_swin_kan", {"mlp_ratio": 1.5})],
)
@torch.no_grad()
def test_the_hub_fills_the_whole_backbone_and_new_modules_start_as_the_identity(name, options):
    network = rsmap.create_model(name, 7, in_channels=4, **options).eval()
    loaded = load_backbone(network, pinned_backbone(ENCODERS[name].backbone_repo))
    backbone = {key for key in network.state_dict() if key.startswith("encoder.trunk.")}
    assert loaded == {
        key for key in backbone if not any(n in key for n in ("spline", "alpha", "beta"))
    }
    image = images(1, bands=4)
    plain = network.encoder.trunk(image)
    torch.testing.assert_close(network.encoder(image)[-1].mean((2, 3)), plain, atol=1e-4, rtol=0)


def test_an_unknown_model_is_named_with_the_choices():
    with pytest.raises(rsmap.RsmapError, match=r"resnet.*fg_swin_kan"):
        rsmap.create_model("resnet", 3)
