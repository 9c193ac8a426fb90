"""A sample of the survey. `python -m tests.pytorch.recording.survey` runs all of it, on `cpu`."""

import pytest

import opgraph as og
from tests.pytorch.recording.survey import ARCHITECTURES, check, function_of


@pytest.mark.parametrize(
    ("name", "takes_other_inputs"),
    [("DeepSeek-V3", True), ("Mixtral/eager", False), ("Qwen2.5-VL", True)],
)
def test_a_replay_matches_eager_mode(name, takes_other_inputs):
    assert check(ARCHITECTURES[name], "numpy") == takes_other_inputs


def test_a_function_that_is_wrapped_as_a_module_counts_as_its_caller():
    """transformers wraps its rotary embedding so."""
    architecture = ARCHITECTURES["Mixtral"]
    graph = og.record(function_of(architecture), architecture.inputs())
    modules = {call.origin.module for call in og.launches(graph).calls if call.api == "aclnnNeg"}
    assert modules == {"model.layers.0.self_attn", "model.layers.1.self_attn"}
