"""The rules, by family. Importing this package declares them all."""

from opgraph.onnx_import.rules import (  # noqa: F401
    control,
    convolution,
    elementwise,
    indexing,
    normalization,
    pooling,
    products,
    quantization,
    recurrent,
    reductions,
    resampling,
    sources,
    spectral,
    views,
)

# These pass known tensors on as they are, or run subgraphs that may read unknown ones.
NEVER_FOLDED = {"Constant", "Identity", "Shape", "Size", *control.OPERATORS}
