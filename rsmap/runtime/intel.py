"""OpenVINO, without its telemetry."""

import sys

# OpenVINO reports its use to Intel unless this module fails to import. No setting of the user's
# is touched.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino as ov  # noqa: E402
from openvino import opset13 as ops  # noqa: E402

__all__ = ["ops", "ov"]
