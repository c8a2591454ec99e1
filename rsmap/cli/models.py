"""`rsmap models`"""

import json

from rsmap.cli.options import AsJson


def models(as_json: AsJson = False) -> None:
    """List the networks, their sizes and the weights that ship for them.

    \b
    Example:
      rsmap models --json
    """
    from rsmap.cli.terminal import print_table
    from rsmap.models.listing import list_models

    listed = list_models()
    if as_json:
        print(json.dumps(listed))
        return
    rows = [("model", "network", "parameters", "as published", "shipped weights")]
    for model in listed:
        own, published = (
            f"{model[size] / 1e6:.1f} M" for size in ("parameters", "paper_parameters")
        )
        weights = [
            f"{label} (validation accuracy {score:.1%})"
            for label, scores in model["weights"].items()
            for name, score in scores.items()
            if name.endswith("accuracy")
        ]
        rows.append((model["name"], model["title"], own, published, ", ".join(weights)))
    print_table(rows, "<<>><")
