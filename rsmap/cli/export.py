"""`rsmap export`"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rsmap.cli import options
from rsmap.io.publish import check_free
from rsmap.io.signatures import is_onnx


def export(
    weights: Annotated[str, Argument(help="sentinel2, or a file from `rsmap train`.")],
    output: Annotated[Path, Option("--output", "-o", help="The ONNX file to write.")],
    model: options.Model = None,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Write a network with its weights as ONNX.

    \b
    Example:
      rsmap export sentinel2 -o sentinel2.onnx
    """
    from rsmap.models.weights.registry import find_weights

    found = find_weights(weights, model)
    check_free(output, is_onnx, overwrite, [found.path])

    from rsmap.runtime.onnx import export_onnx

    export_onnx(found, output)
    print(json.dumps({"onnx": str(output)}) if as_json else f"Wrote {output}")
