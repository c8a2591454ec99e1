"""The equations of LACE-Net, FS-LMFFNet, RMSENet and CSAT, worked out again in NumPy and SciPy."""

import numpy as np
import pytest
import pywt
import torch
from scipy import fft, ndimage
from scipy.special import erf, expit, softmax

from rsmap.models.csat import Bam, Csat
from rsmap.models.fs_lmffnet import BRANCHES, Fstm
from rsmap.models.layers.attention import Mfca
from rsmap.models.layers.lace import Ceb, LaceBlock, Lfe, Sea
from rsmap.models.layers.rmse import Mfcf, Mwsa, Sie, Supplement
from rsmap.models.layers.transforms import GlobalFilter, Wavelet
from rsmap.models.rmsenet import TwoHeads


def ready(module):
    torch.manual_seed(0)
    for tensor in module.state_dict().values():
        if tensor.is_floating_point():
            tensor += 0.3 * torch.rand_like(tensor)
    return module.eval().requires_grad_(False)


def features(channels, size, seed=0):
    return np.random.default_rng(seed).standard_normal((channels, size, size)).astype(np.float32)


def check(module, expected, *inputs):
    found = module(*(torch.from_numpy(x)[None] for x in inputs))[0]
    np.testing.assert_allclose(found, expected, atol=2e-4, rtol=2e-4)


def conv(layer, x):
    weight, (stride, _) = layer.weight.numpy(), layer.stride
    sources = x[:, None] if layer.groups > 1 else [x] * len(weight)
    out = np.array(
        [
            sum(
                ndimage.correlate(p, k, mode="constant")
                for p, k in zip(planes, kernels, strict=True)
            )
            for planes, kernels in zip(sources, weight, strict=True)
        ]
    )[:, ::stride, ::stride]
    return out if layer.bias is None else out + layer.bias.numpy()[:, None, None]


def linear(layer, x):
    return x @ layer.weight.numpy().T + layer.bias.numpy()


def norm(layer, x):
    mean, variance, gain, bias = (
        t.numpy()[:, None, None]
        for t in (layer.running_mean, layer.running_var, layer.weight, layer.bias)
    )
    return (x - mean) / np.sqrt(variance + 1e-5) * gain + bias


def gelu(x):
    return x * (1 + erf(x / np.sqrt(2))) / 2


def pooled(x):
    return x.mean((1, 2), keepdims=True)


def gate(layers, vector):
    return expit(linear(layers[2], np.maximum(linear(layers[0], vector), 0)))[:, None, None]


def enlarged(x, factor):
    return ndimage.zoom(x, (1, factor, factor), order=1, mode="nearest", grid_mode=True)


def test_lace_1_to_3_sea():
    sea, x = ready(Sea(8, groups=2, both_ways=False)), features(8, 6)
    groups = []
    for group in np.split(x, 2):
        rows, columns = (expit(conv(sea.mix, group.mean(axis, keepdims=True))) for axis in (2, 1))
        scaled = group * rows * columns
        attention = (scaled - pooled(scaled)) / np.sqrt(scaled.var((1, 2), keepdims=True) + 1e-5)
        attention = (
            attention * sea.norm.weight.numpy()[:, None, None]
            + sea.norm.bias.numpy()[:, None, None]
        )
        groups.append(group * expit((softmax(pooled(attention)) * conv(sea.local, group)).sum(0)))
    check(sea, np.concatenate(groups), x)


def test_lace_4_energy_by_the_batch_in_training_and_a_running_peak_after():
    lfe, batch = ready(Lfe(3, 5, (0, 90))), np.stack([features(3, 9), 3 * features(3, 9, 1)])

    def filtered(line, axis):
        planes = zip(batch.swapaxes(0, 1), line.weight, strict=True)
        return np.stack([ndimage.correlate1d(*own, axis, mode="constant") for own in planes], 1)

    squares = filtered(lfe.filters[0], 2) ** 2 + filtered(lfe.filters[1], 1) ** 2
    energy = np.sqrt(np.maximum(squares, 1e-6).mean((2, 3), keepdims=True) + 1e-5)
    peak = lfe.peak.item()
    np.testing.assert_allclose(
        lfe.train()(torch.from_numpy(batch)), energy / energy.max(), rtol=1e-4
    )
    check(lfe.eval(), energy[0] / (0.9 * peak + 0.1 * energy.max()), batch[0])


def test_lace_5_contrast():
    ceb, x = ready(Ceb(3)), features(3, 6)
    check(
        ceb,
        expit(norm(ceb.norm, np.abs(conv(ceb.edges, x))))
        ** (1 / np.exp(ceb.log_temperature.item())),
        x,
    )


def test_lace_6_to_8_prediction_and_momentum():
    block, x = ready(LaceBlock(16)).train(), features(16, 6)
    sea, contrast, energy = (
        m(torch.from_numpy(x)[None])[0].numpy() for m in (block.sea, block.ceb, block.lfe)
    )
    fusion = np.concatenate([x, contrast * energy, np.broadcast_to(energy, x.shape)])
    predicted = expit(conv(block.predict[2], gelu(conv(block.predict[0], fusion))))
    momentum = 0.9 - (0.9 - 0.6) * energy.mean()
    history = momentum * block.history.numpy() + (1 - momentum) * pooled(predicted)
    calibrated = sea * gate(block.calibrate.weigh, sea.mean((1, 2)))
    check(block, x + block.gain.numpy() * (predicted + history) / 2 * calibrated, x)


def filtered(layer, x):
    return fft.irfft2(fft.rfft2(x) * (layer.weight[0] + 1j * layer.weight[1]).numpy(), x.shape[1:])


@pytest.mark.parametrize("size", [7, 14])
def test_fs_4_global_filter_is_scipys_fft(size):
    layer, x = ready(GlobalFilter(3, size)), features(3, size)
    check(layer, filtered(layer, x), x)


def test_fs_3_to_7_token_mixer():
    mixer, x = ready(Fstm(16, 8, BRANCHES, 7, weighted=True)), features(16, 8)
    first, second, third = np.split(conv(mixer.split, x), 3)
    branches = np.array(
        [conv(mixer.branches[0], first), filtered(mixer.branches[1], second), third]
    )
    scores = linear(mixer.weigh[2], gelu(linear(mixer.weigh[0], branches.sum(0).mean((1, 2)))))
    check(mixer, conv(mixer.join, (branches * softmax(scores.reshape(3, 8, 1, 1), 0)).sum(0)), x)


def sub_bands(x, name):
    low, details = pywt.dwt2(x, name, "periodization")
    return np.concatenate([low, *details])


def from_sub_bands(bands, name):
    low, *details = np.split(bands, 4)
    return pywt.idwt2((low, details), name, "periodization")


@pytest.mark.parametrize("size", [7, 14])
@pytest.mark.parametrize("name", ["haar", "db2", "sym4", "coif1", "bior2.2", "rbio1.3"])
def test_wavelets_are_pywavelets(name, size):
    wavelet, x = Wavelet(name, size), features(2, size)
    check(wavelet, sub_bands(x, name), x)
    bands = features(8, (size + 1) // 2)
    check(wavelet.inverse, from_sub_bands(bands, name)[:, :size, :size], bands)


def multi_scale(layer, x):
    assert [c.kernel_size[0] for c in layer.convs] == [1, 3, 5, 7][: len(layer.convs)]
    parts = np.split(x, len(layer.convs))
    return np.concatenate([conv(c, part) for c, part in zip(layer.convs, parts, strict=True)])


def attention(layer, x, source):
    query = linear(layer.query, x.reshape(len(x), -1).T)
    key, value = np.split(linear(layer.key_value, source.reshape(len(x), -1).T), 2, 1)
    heads = zip(*(np.split(tokens, layer.heads, 1) for tokens in (query, key, value)), strict=True)
    return np.concatenate(
        [(softmax(q @ k.T / np.sqrt(q.shape[1]), 1) @ v).T for q, k, v in heads]
    ).reshape(x.shape)


def high(layers, x):
    return conv(layers[1], ndimage.maximum_filter(x, (1, 3, 3)))


def test_rmse_1_and_2_sie():
    sie, x = ready(Sie(64)), features(64, 4) / 10
    check(
        sie,
        conv(sie.project, attention(sie.attention, x, multi_scale(sie.scales, x)))
        + high(sie.high, x),
        x,
    )


def test_rmse_3_and_4_supplement():
    layer, x, deep = ready(Supplement(6, 4)), features(4, 8), features(6, 2, 1)
    large = enlarged(deep, 4)
    places = expit(conv(layer.places, np.stack([large.mean(0), large.max(0)])))
    check(
        layer, x + x * places * expit(conv(layer.weigh, pooled(conv(layer.reduce, deep)))), x, deep
    )


def test_rmse_6_to_10_mfca():
    mfca, x = ready(Mfca(32, 7)), features(32, 7)
    spectrum = fft.dctn(x, axes=(1, 2), norm="ortho") / 7
    frequencies = np.array([spectrum[c, c // 8, c // 2 % 4] for c in range(32)])
    layer, expected = mfca.coordinates, x * gate(mfca.weigh, frequencies)
    for axis, last in ((2, layer.rows), (1, layer.columns)):
        mixed = norm(layer.mix[1], conv(layer.mix[0], x.mean(axis, keepdims=True)))
        expected = expected * expit(conv(last, mixed * np.clip(mixed + 3, 0, 6) / 6))
    check(mfca, expected, x)


def test_rmse_11_to_14_mwsa():
    mwsa, x = ready(Mwsa(12, 6, "db2")), features(12, 6) / 10
    small = conv(mwsa.reduce, sub_bands(multi_scale(mwsa.scales, x), "db2"))
    both = np.concatenate([attention(mwsa.attention, x, small), from_sub_bands(small, "db2")])
    check(mwsa, conv(mwsa.project, both) + high(mwsa.high, x), x)


def test_rmse_15_and_16_fusion_and_two_heads():
    mfcf, x, deep = ready(Mfcf(4, 6)), features(4, 8), features(6, 2, 1)
    near = np.split(norm(mfcf.near[1], conv(mfcf.near[0], x)), 2)
    far = np.split(enlarged(norm(mfcf.far[1], conv(mfcf.far[0], deep)), 4), 2)
    check(mfcf, near[0] * expit(far[1]) + far[0] * expit(near[1]), x, deep)
    heads = ready(TwoHeads([4, 6], 3))
    expected = (linear(heads.fused, x.mean((1, 2))) + linear(heads.deep, deep.mean((1, 2)))) / 2
    check(lambda *stages: heads(stages), expected, x, deep)


def test_csat_1_and_2_bam():
    bam, x = ready(Bam(32)), features(32, 6)
    channel, spatial = bam.maps
    places = x
    for layer in spatial[:4]:
        places = conv(layer, places)
    channels = norm(channel[3], conv(channel[2], conv(channel[1], pooled(x))))
    check(bam, expit(channels + norm(spatial[4], places)), x)


def test_csat_refines_each_patch_alone_and_in_its_place():
    network, image = ready(Csat(width=16, depth=1)), torch.from_numpy(features(3, 224))[None]
    patch = image[..., 32:48, 160:176]
    expected = patch * (1 + network.gain * network.attention(patch))
    torch.testing.assert_close(network.attend(image)[..., 32:48, 160:176], expected)
