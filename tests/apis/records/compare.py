import numpy as np
import torch

from tests.apis.harness import elementwise, record
from tests.apis.pairs import chained, on_numbers, scalar_and_tensor, tensor_and_scalar, tensors

GT_SCALAR = (
    "As on the 910B, the scalar promotes like a tensor unless the tensor's type holds it exactly:"
    " float32 0.1 is greater than the Python float 0.1."
)

for stem in "Eq", "Ne", "Gt", "Ge", "Lt", "Le":
    function = on_numbers(getattr(torch, stem.lower()))
    record(f"aclnn{stem}Tensor", function, tensors())
    record(
        f"aclnn{stem}Scalar", function, tensor_and_scalar(), difference=GT_SCALAR * (stem == "Gt")
    )


def copies(make):
    for (x,) in elementwise(1)(make):
        yield x, x.copy()
    yield make(0), make(2, 3)


def near_misses(make):
    x = make(4, 9)
    yield x, (x * 1.001).astype(x.dtype), 1e-2, 0.0, False
    yield x, x[::-1], 0.5, 1.0, False


def membership(sampler):
    return chained(sampler(False, False), sampler(True, True, special=False))


def is_in(elements, test_elements, assume_unique, invert):
    """NumPy's, which unlike PyTorch's takes complex numbers."""
    return np.asarray(np.isin(elements, test_elements, invert=invert))


record("aclnnEqual", lambda x, y: np.array([torch.equal(x, y)]), chained(elementwise(2), copies))
record(
    "aclnnIsClose",
    torch.isclose,
    chained(elementwise(2, 1e-5, 1e-8, False), elementwise(2, 0.25, 0.5, True), near_misses),
    difference="float16 and bfloat16 distances are measured in float32.",
)
record("aclnnIsInTensorScalar", on_numbers(is_in), membership(tensor_and_scalar))
record("aclnnIsInScalarTensor", on_numbers(is_in), membership(scalar_and_tensor))
record("aclnnIsFinite", torch.isfinite, elementwise())
record("aclnnIsInf", torch.isinf, elementwise())
record("aclnnIsPosInf", torch.isposinf, elementwise())
record("aclnnIsNegInf", torch.isneginf, elementwise())
record("aclnnSignbit", torch.signbit, elementwise())
