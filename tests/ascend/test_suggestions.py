import pytest

import opgraph as og
from tests.command_line import opgraph
from tests.reference_data import case_arguments, cases, needs_shared

F, ROUNDS = "float32[2,3]", " (which may change values)"


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (("Cdist", "float16[2,3]", F, 2, 2, "float32[2,2]"), "cast `x1` to float32"),
        (("Cdist", F, "float64[2,3]", 2, 2, ...), f"cast `x2` to float32{ROUNDS}"),
        (("Cdist", "int8[2,3]", "int8[2,3]", 2, 2, ...), "cast `x1` and `x2` to float32"),
        (("Cdist", "float32[3]", F, 2, 2, ...), "reshape `x1` to [1,3]"),
        (("Cdist", "int8[3]", F, 2, 2, ...), "cast `x1` to float32, and reshape `x1` to [1,3]"),
        (("L1Loss", F, F, 1, "float16[1]"), "make `out` float16[]"),
        (("L1Loss", F, F, 0, "int32[2,3]"), "make `out` float32[2,3]"),
        (("GtTensor", F, "float32[2]", "bool[2,3]"), "reshape `other` to [2,1]"),
        (("HardsigmoidBackward", F, "float32[6]", F), "reshape `self` to [2,3]"),
        (
            ("HardsigmoidBackward", "int8[2]", "int8[2]", "int8[2]"),
            "cast `gradOutput` and `self` to float32, and make `out` float32[2]",
        ),
        (("GtTensor", F, "float32[5]", ...), "None"),
        (("GtTensor", F, None, ...), "None"),
        (("Cdist", F, F, -3, 2, ...), "None"),
        (("GtTensor", F, F, ...), "None"),
    ],
)
def test_suggestion(call, expected):
    api = f"aclnn{call[0]}"
    suggestion = og.check(api, *call[1:]).suggestion
    assert str(suggestion) == expected
    assert suggestion is None or og.check(api, *suggestion.args)


@needs_shared
def test_suggestions_for_a_sample_of_refused_calls_pass():
    known = set(og.apis())
    refused = [case for case in cases() if case["status"] == 161002 and case["api"] in known]
    found = 0
    for case in refused[::25]:
        if suggestion := og.check(case["api"], *case_arguments(case)).suggestion:
            assert og.check(case["api"], *suggestion.args), case["id"]
            found += 1
    assert found > len(refused[::25]) / 3


def test_the_command():
    refused = opgraph("check aclnnCdist float16[2,3] float32[2,3]")
    assert refused.code == 1 and "It would pass if you cast `x1` to float32." in refused.out
    accepted = opgraph("check aclnnCumprod float16[2,3] 0 float32").out
    assert "2 kernels: Cast, Cumprod" in accepted and "Cumprod runs on AI CPU" in accepted
