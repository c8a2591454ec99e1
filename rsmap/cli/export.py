"""`rsmap export`"""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rsmap.cli import options
from rsmap.core.errors import OutputError
from rsmap.io.files import check_free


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
    if output.resolve() == found.path:
        raise OutputError(f"{output} is the weights file itself. Change -o.")
    check_free(output, overwrite)

    from rsmap.runtime.onnx import export_onnx

    export_onnx(found, output)
    print(json.dumps({"onnx": str(output)}) if as_json else f"Wrote {output}")
