"""onnxruntime, set up alike for every benchmark."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from benchmarks.timing import THREADS


def session_of(model: Path | onnx.ModelProto) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    source = model if isinstance(model, Path) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, options)
