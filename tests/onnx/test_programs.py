"""Random programs with views, aliased arguments and writes, against the numpy back end."""

import pytest

import opgraph as og
from tests.arrays import assert_close
from tests.onnx.running import assert_agrees
from tests.programs import EXACT_CALLS, random_program

# At an output, the larger of +0 and -0 may be either.
TIES = ("aclnnMaximum", "aclnnMinimum", "aclnnClampMin")
TO_THE_BIT = [call for call in EXACT_CALLS if not call.startswith(TIES)]


@pytest.mark.parametrize("seed", range(150))
def test_exact_programs_give_the_same_bits(seed):
    program = random_program(seed, TO_THE_BIT)
    compiled = og.compile(program.graph, "onnx")
    program.assert_same(program.run(compiled), program.call_by_call("numpy"))


@pytest.mark.parametrize("seed", range(150, 200))
def test_programs_as_functions(seed):
    program = random_program(seed, EXACT_CALLS)
    inputs = og.compile(program.graph, "numpy", optimize=False).inputs(program.arguments())
    assert_agrees(program.graph, inputs, functions=True)


@pytest.mark.parametrize("seed", range(200, 300))
def test_programs_with_reductions_agree(seed):
    program = random_program(seed)
    actual = program.run(og.compile(program.graph, "onnx"))
    for got, wanted in zip(actual, program.call_by_call("numpy"), strict=True):
        assert_close(got, wanted, note=str(program))
