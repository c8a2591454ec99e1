"""`rsmap inspect`"""

import json
from typing import Any

import rsmap
from rsmap.cli import options
from rsmap.cli.option_groups import reading, searching, takes


@takes(searching, reading)
def inspect(
    scene: options.Scene,
    *,
    as_json: options.AsJson = False,
    **shared: Any,
) -> None:
    """Show how a scene would be read, and why, without mapping it.

    \b
    Example:
      rsmap inspect examples/virginia.tif
    """
    from rsmap.cli.terminal import print_findings

    findings = rsmap.inspect(scene, **shared)
    if as_json:
        print(json.dumps({"findings": [finding._asdict() for finding in findings]}))
    else:
        print_findings(findings)
