"""A graph with one file's numbers in it, and with its layers in int8 where the file allows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn

from rsmap.models.int8 import LEVELS, FixedProduct, Product, products_of
from rsmap.models.scorer import load_scorer
from rsmap.models.weights.file import Weights
from rsmap.runtime.graph import CHIPS, INTO, OUT_OF, SCORES, graph_for, tensors_of
from rsmap.runtime.intel import ops, ov

GELU_REACH = 3.8
GELU_TERMS = 1.5104578, -3.5150015, 6.7801241, -8.8553784, 7.3212078, -3.4382792, 0.6968694
"""Odd powers of x / GELU_REACH that make the normal distribution's function, less a half."""
EXACT_DIVISION = "nonconvertable_divide_0"
"""A mark that exporting sets and a graph's file loses. Without it, a quotient is off in its last
bit, which in int8 is enough to change some pixels."""


def filled_graph(weights: Weights, in_int8: bool) -> Any:
    """From one chip to its scores."""
    scorer = load_scorer(weights)
    graph, tensors = graph_for(scorer, weights.info), tensors_of(scorer)
    inputs = {node.friendly_name: node for node in graph.get_parameters()}
    results = {node.friendly_name: node for node in graph.get_results()}
    chips = inputs.pop(CHIPS)
    chips.set_partial_shape(ov.PartialShape(weights.info.blank_chips(1).shape))
    for name, node in inputs.items():
        node.output(0).replace(_constant(tensors[name]).output(0))
    graph.validate_nodes_and_infer_types()
    if in_int8:
        _quantise(results, scorer.network, products_of(scorer.network, weights.int8_tensors()))
    model = ov.Model([results[SCORES]], [chips])
    for node in model.get_ops():
        if node.get_type_name() == "Divide":
            node.rt_info[EXACT_DIVISION] = True
    return model


def _quantise(
    results: Mapping[str, Any], network: nn.Module, products: Mapping[str, Product]
) -> None:
    for name, result in results.items():
        if name.startswith(INTO):
            call = name.removeprefix(INTO)
            layer, x = call.partition(":")[2], result.input_value(0)
            if layer in products:
                quick = int8_product(products[layer], x)
            elif isinstance(network.get_submodule(layer), nn.GELU):
                quick = polynomial_gelu(x)
            else:
                continue
            results[OUT_OF + call].input_value(0).replace(quick.output(0))


def int8_product(product: Any, x: Any) -> Any:
    """What `product(x)` gives, in the form that OpenVINO runs on its integer kernels."""
    if isinstance(product, FixedProduct):
        if any(product.padding):
            pads = np.array([0, 0, *product.padding])
            x = ops.pad(x, pads, pads, "constant")
        levels = ops.add(ops.multiply(x, _constant(product.per_step)), _constant(product.zero))
        return _multiplied(product, levels, product.bias)
    x, last = ops.multiply(x, _constant(product.per_step)), np.array([-1])
    lowest = ops.reduce_min(x, last, keep_dims=True)
    width = ops.subtract(ops.reduce_max(x, last, keep_dims=True), lowest)
    level = ops.add(ops.divide(width, np.float32(LEVELS)), np.float32(1e-9))
    levels = ops.multiply(ops.subtract(x, lowest), ops.divide(np.float32(1), level))
    shift = ops.add(ops.multiply(lowest, _constant(product.per_lowest)), _constant(product.bias))
    return ops.add(ops.multiply(_multiplied(product, levels), level), shift)


def _multiplied(product: Product, levels: Any, bias: Tensor | None = None) -> Any:
    *tokens, channels = levels.get_output_shape(0)
    levels = ops.fake_quantize(levels, *np.array([0, LEVELS, 0, LEVELS], np.float32), LEVELS + 1)
    matrix = ops.multiply(ops.convert(_constant(product.matrix), "f32"), _constant(product.unit))
    if not product.takes_maps:
        # On AVX2 an integer convolution is twice as fast as an integer linear layer.
        levels = ops.transpose(ops.reshape(levels, [1, 1, -1, channels], False), [0, 3, 1, 2])
    sums = ops.convolution(levels, matrix, product.stride, [0, 0], [0, 0], [1, 1])
    if bias is not None:
        sums = ops.add(sums, _constant(bias[None, :, None, None]))
    if product.takes_maps:
        return sums
    return ops.reshape(ops.transpose(sums, [0, 2, 3, 1]), [*tokens, -1], False)


def polynomial_gelu(x: Any) -> Any:
    """Within 0.0003 of GELU, and quicker than its error function."""
    first, *middle, last = np.array(GELU_TERMS, np.float32)
    inside = ops.clamp(ops.multiply(x, np.float32(1 / GELU_REACH)), -1, 1)
    square = ops.multiply(inside, inside)
    series = ops.multiply(square, last)
    for term in reversed(middle):
        series = ops.multiply(ops.add(series, term), square)
    return ops.multiply(x, ops.add(ops.multiply(ops.add(series, first), inside), np.float32(0.5)))


def _constant(tensor: Tensor) -> Any:
    return ops.constant(tensor.detach().numpy())
