import numpy as np
import pytest
import torch
from scipy import fft, ndimage
from scipy.interpolate import BSpline
from torch import nn

from rsmap.models.layers.dct import DctFusion, dct_matrix
from rsmap.models.layers.gsfe import Gsfe
from rsmap.models.layers.kan import FullSpline, KanLayer, LowRankSpline, spline_l1
from rsmap.models.layers.spline import power_form, spline_basis, spline_curve


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def scipy_basis(x, grid):
    knots = np.arange(-3, grid + 4) * 2 / grid - 1
    return BSpline(knots, np.eye(grid + 3), 3)(np.clip(x, -1, 1))


def test_dct_is_scipys():
    image = np.random.default_rng(0).random((32, 32))
    matrix = dct_matrix(32).numpy()
    np.testing.assert_allclose(matrix @ image @ matrix.T, fft.dctn(image, norm="ortho"), atol=1e-5)


def test_dct_module_weighs_scipys_low_and_high_frequencies():
    module, image = DctFusion(3, 32, 0.25), torch.rand(2, 3, 32, 32)
    nn.init.constant_(module.low_weight, 0.5)
    nn.init.constant_(module.high_weight, -2)
    spectrum = fft.dctn(image.numpy(), axes=(2, 3), norm="ortho")
    passes = np.zeros((32, 32))
    passes[:8, :8] = 1
    low, high = (fft.idctn(spectrum * f, axes=(2, 3), norm="ortho") for f in (passes, 1 - passes))
    np.testing.assert_allclose(
        module(image).detach(), image.numpy() + 0.5 * low - 2 * high, atol=1e-5
    )


@pytest.mark.parametrize("grid", [1, 3, 4, 5, 8])
def test_both_forms_of_the_spline_are_scipys(grid):
    x = torch.linspace(-1.5, 1.5, 301)
    expected = scipy_basis(x.numpy(), grid)
    np.testing.assert_allclose(spline_basis(x, grid), expected, atol=1e-5)
    np.testing.assert_allclose(spline_curve(x[:, None], power_form(grid)), expected, atol=1e-4)


def test_low_rank_spline_is_the_full_one_with_its_factors_multiplied_out():
    factored, full = LowRankSpline(6, 4, grid=5, rank=3), FullSpline(6, 4, grid=5)
    nn.init.normal_(factored.up.weight)
    weight = torch.einsum(
        "or,ri,ki->oik", factored.up.weight, factored.down.weight, factored.coefficients
    )
    full.weight.data = weight.flatten(1)
    x = torch.randn(10, 6)
    torch.testing.assert_close(factored(x), full(x), atol=1e-4, rtol=0)


def test_kan_layer_is_equations_15_to_18():
    layer = KanLayer(nn.Linear(3, 2), nn.SiLU(), grid=5, rank=0, reach=2.0).requires_grad_(False)
    nn.init.normal_(layer.spline.weight)
    layer.alpha.fill_(0.7)
    layer.beta.fill_(-1.3)
    x = torch.randn(7, 3).numpy()
    base = (x / (1 + np.exp(-x))) @ layer.base.weight.numpy().T + layer.base.bias.numpy()
    spline = np.einsum("nik,oik->no", scipy_basis(x / 2, 5), layer.spline.weight.reshape(2, 3, 8))
    np.testing.assert_allclose(layer(torch.from_numpy(x)), 0.7 * base - 1.3 * spline, atol=1e-5)
    assert spline_l1(layer) == pytest.approx(np.abs(layer.spline.weight.numpy()).mean())


def test_gsfe_is_its_branches_with_scipys_sobel():
    image, gsfe = torch.rand(1, 2, 16, 16), Gsfe(2, 2)
    torch.nn.init.normal_(gsfe.fuse.weight)
    gradients = [
        ndimage.sobel(band, axis, mode="constant") for band in image[0].numpy() for axis in (1, 0)
    ]
    edges = gsfe.edges(torch.from_numpy(np.stack(gradients))[None])
    features = torch.cat([*(scale(image) for scale in gsfe.scales), edges], 1)
    expected = image + gsfe.fuse(gsfe.weighting(features) * features)
    torch.testing.assert_close(gsfe(image), expected)
