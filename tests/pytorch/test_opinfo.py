"""A sample of PyTorch's own operator samples. `python -m tests.pytorch.opinfo` runs them all."""

import pytest

from tests.pytorch.opinfo import OPERATORS, outcome
from tests.pytorch.recording import opinfo as recorded

PASSING = """addcdiv amin broadcast_shapes cumsum diagonal_scatter dist flip index_select kron lerp
    logsumexp masked.softmax nn.functional.avg_pool2d nn.functional.group_norm roll sort tril unfold
    var_mean view_as_complex view_as_real"""


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", PASSING.split())
def test_an_operator_passes(name):
    assert outcome(OPERATORS[name], count=2) == ("passes", "")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", list(OPERATORS)[::25])
def test_an_operator_is_right_or_refused(name):
    verdict, reason = outcome(OPERATORS[name], count=2)
    assert verdict != "wrong", reason


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", PASSING.split()[::2])
def test_a_recorded_operator_and_its_gradient_pass(name):
    assert recorded.outcome(OPERATORS[name]) == ("passes", "")
