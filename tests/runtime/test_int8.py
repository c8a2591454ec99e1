import platform
from functools import partial

import numpy as np
import pytest
import torch
from helpers import TINY_NETWORK, landscape_chips, random_weights
from torch import nn

from rsmap.models.int8 import FixedProduct, TokenProduct, products_of
from rsmap.models.scorer import load_scorer
from rsmap.models.weights.file import read_weights, write_weights
from rsmap.runtime.cpu import CompiledBackend
from rsmap.runtime.filling import filled_graph, int8_product, polynomial_gelu
from rsmap.runtime.intel import ops, ov
from rsmap.training.int8_layers import TRIAL_CHIPS, int8_tensors

LAYERS = {
    "linear": (lambda: nn.Linear(32, 48), (1, 5, 9, 32), -1),
    "padded": (lambda: nn.Conv2d(32, 48, 3, 2, 1, bias=False), (1, 32, 9, 7), 1),
}


@pytest.fixture(scope="module")
def chips():
    return landscape_chips(16)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    path = tmp_path_factory.mktemp("int8") / "plain"
    return read_weights(random_weights(path, options=TINY_NETWORK | {"width": 32}))


FP32 = {"INFERENCE_PRECISION_HINT": "f32"}


def run(operations, x):
    start = ops.parameter(list(x.shape), np.float32)
    return ov.compile_model(ov.Model(operations(start), [start]), "CPU", FP32)(x.numpy())[0]


def compiled(product, x):
    return run(partial(int8_product, product), x)


@pytest.mark.parametrize("kind", LAYERS)
@torch.no_grad()
def test_a_product_is_close_though_its_channels_differ_a_hundredfold(kind):
    make, shape, axis = LAYERS[kind]
    torch.manual_seed(0)
    layer, spans = make(), torch.logspace(-1, 1, 32)
    x = ((torch.rand(shape).movedim(axis, -1) - 0.2) * spans).movedim(-1, axis)
    product = FixedProduct(layer, torch.stack([-0.2 * spans, 0.8 * spans]))
    assert 0 < (product(x) - layer(x)).std() < 0.02 * layer(x).std()
    np.testing.assert_allclose(compiled(product, x), product(x), atol=0.02)


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="not x86")
def test_whichever_layers_a_file_chooses_run_on_integer_kernels(plain, chips, tmp_path):
    found = int8_tensors(load_scorer(plain), chips, 1e9)
    for count in (3, len(found)):
        write_weights(tmp_path / "w", plain.info, plain.tensors() | dict([*found.items()][:count]))
        model = filled_graph(read_weights(tmp_path / "w"), in_int8=True)
        assert not model.is_dynamic()
        kernels = [
            tuple(node.rt_info[key].astype(str) for key in ("layerType", "runtimePrecision"))
            for node in ov.compile_model(model, "CPU", FP32).get_runtime_model().get_ops()
        ]
        assert kernels.count(("Convolution", "u8")) == count


@torch.no_grad()
def test_the_largest_sums_do_not_overflow():
    layer, x = nn.Linear(64, 64), torch.full((1, 8, 64), 9.0)
    nn.init.ones_(layer.weight)[::2] *= -1
    product = FixedProduct(layer, torch.tensor([[0.0], [1.0]]).expand(2, 64))
    np.testing.assert_allclose(compiled(product, x), product(x), rtol=1e-4)


@torch.no_grad()
def test_a_token_product_is_as_close_for_tokens_far_outside_what_was_measured():
    torch.manual_seed(0)
    layer, spans = nn.Linear(32, 48, bias=False), torch.logspace(-1, 1, 32)
    x = (torch.rand(1, 9, 32) - 0.2) * spans * torch.logspace(0, 3, 9)[:, None]
    product = TokenProduct(layer, torch.stack([spans, 0.3 * spans]))
    sizes = layer(x).std(-1, keepdim=True)
    assert 0 < ((product(x) - layer(x)) / sizes).std(-1).max() < 0.02
    assert ((torch.from_numpy(compiled(product, x)) - product(x)) / sizes).abs().max() < 0.01
    assert product(torch.zeros(1, 2, 32)).abs().max() < 0.05


def test_the_quick_gelu_is_close_however_large_its_input():
    x = torch.cat([torch.linspace(-8, 8, 1601), torch.tensor([-300.0, 300])])
    np.testing.assert_allclose(run(polynomial_gelu, x), nn.GELU()(x), atol=3e-4)


def test_the_layers_that_are_chosen_spend_the_allowed_error(plain, chips):
    def odds(scorer):
        return scorer.logits(torch.from_numpy(chips[:TRIAL_CHIPS])).detach()

    def error_with(allowed):
        chosen = int8_tensors(scorer := load_scorer(plain), chips, allowed)
        for name, product in products_of(scorer.network, chosen).items():
            scorer.network.set_submodule(name, product)
        best, second = (odds(scorer) - exact).gather(1, exact.topk(2, 1).indices).unbind(1)
        return len(chosen), (best - second).square().mean().sqrt().item()

    exact = odds(load_scorer(plain))
    all_layers, whole_error = error_with(1e9)
    some_layers, error = error_with(whole_error / 2)
    assert 0 < some_layers < all_layers
    assert error < 0.65 * whole_error


def test_weights_with_ranges_run_in_int8_whatever_the_workers(plain, chips, tmp_path):
    found = int8_tensors(load_scorer(plain), chips, 0.04)
    write_weights(tmp_path / "ranged", plain.info, plain.tensors() | found)
    weights = read_weights(tmp_path / "ranged")
    scores = CompiledBackend(weights, "int8", 1).score(chips)
    assert 0 < np.abs(scores - CompiledBackend(weights, "fp32", 1).score(chips)).mean() < 0.005
    assert np.array_equal(scores, CompiledBackend(weights, "int8", 2).score(chips))
