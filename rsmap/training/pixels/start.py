"""From the weights that a pixel head starts from, to its own metadata and first tensors."""

import re
from typing import Any, NamedTuple

import numpy as np

from rsmap.core.choices import RGB
from rsmap.core.errors import OptionError
from rsmap.core.scaling import Scaling, Units, fitted_scaling, usual_values, widened
from rsmap.models.weights.file import LORA_DOWN, Weights
from rsmap.models.weights.info import FromLabels, WeightsInfo

Tensors = dict[str, np.ndarray]

USUAL_WHITE = 0.3
CONTRAST = 0.55
"""Of the first principal component, against the network's own standard deviation."""
COMPONENT_COLOURS = np.array([[1, 1, 1], [-0.4, 0.8, -0.4], [0.7, 0, -0.7]]).T
"""Brightness, then green against purple, then red against blue."""
AS_ROOTS = {"mean": (110.0,) * 3, "std": (85.0,) * 3}
"""Grey levels standardised so are close to the fourth roots of their reflectance."""
FIRST_LAYER, FIRST_MEAN = "down.0.0.0.weight", "down.0.0.1.running_mean"
PROJECTION = r"head\.projections\.\d+\.1\."


class Values(NamedTuple):
    """What the training data holds."""

    bands: tuple[str, ...]
    optional_bands: tuple[str, ...]
    units: Units
    pixels: np.ndarray
    """A sample of (bands, pixels)."""


def rank_of(start: Weights) -> int:
    return next((len(t) for name, t in start.tensors().items() if name.endswith(LORA_DOWN)), 0)


def takes_alike(start: WeightsInfo, values: Values) -> bool:
    """Whether the start's own decoder can take these bands as they are."""
    has_bands = set(start.bands) <= set(values.bands)
    return start.head == "pixel" and start.scaling.units == values.units and has_bands


def inputs_for(start: Weights | None, values: Values, frozen: bool, pixel: float) -> dict[str, Any]:
    """The fields of the new weights that say what goes in, and whether cloud comes out."""
    known = start.info if start else None
    fields: dict[str, Any] = {"bands": values.bands, "optional_bands": values.optional_bands}
    if start and known and (known.from_labels or known.bands != RGB):  # the user's own
        if not takes_alike(known, values):
            raise OptionError(
                f"--start {start.path.name} needs a pixel head for these bands and units, or to "
                "take red, green and blue as shipped weights do."
            )
        kept = {name: getattr(known, name) for name in (*fields, "scaling", "from_labels")}
        if known.from_labels:
            return kept | {"cloud_output": known.cloud_output and frozen}
        fields, scaling = kept, known.scaling
    else:
        scaling = _scaling(known, values)
    if not (frozen and known):
        if len(values.bands) < len(RGB):
            raise OptionError("With fewer than three bands the encoder must stay frozen.")
        return fields | {"scaling": scaling}
    keeps_decoder = takes_alike(known, values)
    colours = known.scaling
    if colours.bits == 16 and colours.white:
        colours = colours.model_copy(update=AS_ROOTS)
    from_labels = FromLabels(
        colours=colours, start_outputs=known.outputs, keeps_decoder=keeps_decoder, pixel_size=pixel
    )
    sees_cloud = keeps_decoder if known.head == "pixel" else values.units == known.scaling.units
    cloud = known.cloud_output and sees_cloud
    return fields | {"scaling": scaling, "from_labels": from_labels, "cloud_output": cloud}


def _scaling(known: WeightsInfo | None, values: Values) -> Scaling:
    """Colours keep the whole range that the network knows, so that it still sees cloud as white."""
    own = known.scaling if known else None
    white = ((own and own.white) or USUAL_WHITE) if values.units == "reflectance" else None
    scaling = fitted_scaling(values.pixels, values.units, white)
    if own and own.units == values.units == "8-bit":
        scaling = widened(Scaling(mean=own.mean, std=own.std), len(values.bands))
    return scaling.model_copy(
        update={"bits": 16, "white": white if _has_roots(own) or values.optional_bands else None}
    )


def _has_roots(scaling: Scaling | None) -> bool:
    return scaling is None or (scaling.bits == 16 and bool(scaling.white))


def first_tensors(start: Weights, info: WeightsInfo, values: Values, own: Tensors) -> Tensors:
    """All of the start's that fit the new network, whose untrained tensors are `own`."""
    known, tensors = start.info, start.tensors()
    head = {n.removeprefix("head."): t for n, t in tensors.items() if n.startswith("head.")}
    if known.head != "pixel":
        tensors = {name: t for name, t in tensors.items() if not name.startswith("head.")}
        # So that the features count only as far as training finds a use for them.
        tensors |= {name: 0 * t for name, t in own.items() if re.match(PROJECTION, name)}
    if known.class_names != info.class_names or known.outputs != len(own["head.score.bias"]):
        tensors |= {name: own[name] for name in ("head.score.weight", "head.score.bias")}
    if not known.from_labels:
        if known.head == "pixel":
            head |= _first_layer(
                head, known, info, own["head." + FIRST_LAYER], takes_alike(known, values)
            )
            tensors |= {f"head.{name}": head[name] for name in (FIRST_LAYER, FIRST_MEAN)}
        tensors |= {f"start.{name}": tensor for name, tensor in head.items()}
        if info.from_labels and not info.from_labels.keeps_decoder:
            tensors |= _colour_mix(values.pixels, info, info.from_labels.colours)
    tensors = {name: tensor for name, tensor in tensors.items() if name in own}
    fitting = {name for name, tensor in tensors.items() if tensor.shape == own[name].shape}
    if misfits := [name for name in own if name.startswith("encoder.") and name not in fitting]:
        raise OptionError(f"--start {start.path} has another network or rank: see {misfits[0]}.")
    return tensors


def _columns(info: WeightsInfo) -> list[str]:
    return [*info.inputs, *(f"has {band}" for band in info.optional_bands)]


def _first_layer(
    head: Tensors, known: WeightsInfo, info: WeightsInfo, fresh: np.ndarray, is_alike: bool
) -> Tensors:
    """Each band keeps the weights of its name. With the same units the layer is then the same."""
    columns = dict(zip(_columns(known), head[FIRST_LAYER].swapaxes(0, 1), strict=True))
    layer = fresh * np.float32(not is_alike)
    for place, name in enumerate(_columns(info)):
        layer[:, place] = columns.get(name, layer[:, place])
    # The flag of a band that is now always there is a constant, which batch norm takes off.
    constant = sum(columns.get(f"has {band}", 0 * layer[:, 0]) for band in info.bands)
    return {FIRST_LAYER: layer, FIRST_MEAN: head[FIRST_MEAN] - np.ravel(constant)}


def _colour_mix(pixels: np.ndarray, info: WeightsInfo, known: Scaling) -> Tensors:
    """From standardised bands to red, green and blue from 0 to 1.

    Those are the true colours if the bands' are known, and else their principal components.
    """
    mean, std = usual_values(info.scaling)
    usual, contrast = np.divide(known.mean, 255), CONTRAST * np.mean(known.std) / 255
    if info.scaling.white:  # the bands come as fourth roots
        matrix, bias = (
            np.eye(3, len(mean)) * AS_ROOTS["std"][0] / 255,
            np.divide(AS_ROOTS["mean"], 255),
        )
    elif not info.scaling.raw:
        white = (known.white or USUAL_WHITE) if info.scaling.units == "reflectance" else 1.0
        matrix, bias = np.eye(3, len(mean)) * std / white, mean[:3] / white
    elif info.bands[:3] == RGB:
        matrix, bias = np.eye(3, len(mean)) * contrast, usual
    else:
        covariance = np.atleast_2d(np.cov((pixels - mean[:, None]) / std[:, None]))
        variances, axes = np.linalg.eigh(np.nan_to_num(covariance))
        axes = axes[:, ::-1][:, :3]
        axes *= np.sign(axes[np.abs(axes).argmax(0), range(axes.shape[1])])
        gain = contrast / max(variances[-1], 1e-6) ** 0.5
        matrix, bias = gain * COMPONENT_COLOURS[:, : axes.shape[1]] @ axes.T, usual
    matrix = np.pad(matrix, [(0, 0), (0, 2 * len(info.optional_bands))])
    mix = {"colours.mix.weight": matrix[..., None, None], "colours.mix.bias": bias}
    return {name: array.astype(np.float32) for name, array in mix.items()}


def kept_int8(start: Weights, info: WeightsInfo) -> Tensors:
    """The ranges of a frozen encoder, which hold while it sees the colours that they are of."""
    if info.scaling.units != start.info.scaling.units or info.scaling.raw:
        return {}
    return {n: t for n, t in start.int8_tensors().items() if re.search(r":encoder\.", n)}
