"""The kernels of scatters and index writes, as read in CANN's source."""

import pytest

from tests.ascend.sequences import sequence

X, PICKS, ROWS = "f32[8,4]", "i64[8,4]", "i64[8]"
EXPANDED = "i64[8,4]{strides=[1,0]}"
SORTED_SUM = "f32[9,4]", ["i64[20000]"], "f32[20000,4]", True

# The chip, the call, and its kernels' op types. A star marks AI CPU.
CASES = [
    ("910B", ("InplaceScatter", X, 1, PICKS, X), "LinearIndex ScatterElementsV2"),
    ("950", ("InplaceScatter", X, 0, PICKS, X), "ScatterElementsV2"),
    ("910B", ("InplaceScatter", "i64[8,4]", 0, PICKS, PICKS), "ScatterElements*"),
    (
        "910B",
        ("InplaceScatter", X, 0, PICKS, X),
        "Transpose Transpose Transpose LinearIndex ScatterElementsV2 Transpose",
    ),
    ("910B", ("InplaceScatter", X, 0, EXPANDED, X, 1), "LinearIndex Sort ScatterAddWithSorted"),
    ("950", ("InplaceScatter", X, 0, EXPANDED, X, 1), "ScatterAdd"),
    ("910B", ("IndexAdd", X, 0, ROWS, X), "InplaceScatterAdd"),
    ("910B", ("IndexAdd", X, 0, ROWS, X, 2), "InplaceIndexAdd"),
    ("910B", ("IndexAdd", "f16[8,4]", 0, ROWS, "f16[8,4]"), "Cast Sort InplaceIndexAddWithSorted"),
    (
        "910B",
        ("InplaceIndexCopy", X, 1, "i64[4]", X),
        "Transpose Transpose ScatterUpdate Transpose",
    ),
    ("950", ("InplaceIndexCopy", X, 1, "i64[4]", X), "IndexPutV2"),
    ("910B", ("IndexFill", PICKS, 1, ROWS, 0), "Transpose IndexFill Transpose"),
    ("910B", ("IndexPutImpl", X, [ROWS], "f32[4]"), "IndexCheck BroadcastTo IndexPutV2"),
    ("910B", ("IndexPutImpl", X, ["bool[8]"], "f32[4]"), "IndexPut*"),
    ("910B", ("IndexPutImpl", *SORTED_SUM), "IndexCheck LinearIndexV2 Sort IndexPutWithSort"),
    ("910B", ("InplaceMaskedScatter", X, "bool[8,1]", X), "MaskedScatter"),
    ("910B", ("InplaceMaskedScatter", X, "bool[4]", X), "MaskedScatter*"),
    ("910B", ("InplacePut", X, PICKS, X, True), "ScatterNdAdd"),
    ("910B", ("MaxUnpool2d", "f32[1,2,2]", "i64[1,2,2]", [4, 4]), "ZerosLike ScatterElementsV2"),
    ("910B", ("Histc", X), "ReduceMin ReduceMax HistogramV2 Cast"),
    (
        "910B",
        ("EmbeddingRenorm", X, ROWS, 1, 2),
        "GatherV2 Renorm Range GatherV2 Mul ScatterUpdate",
    ),
]


@pytest.mark.parametrize(("chip", "call", "expected"), CASES)
def test_kernels(chip, call, expected):
    assert sequence(chip, *call) == expected
