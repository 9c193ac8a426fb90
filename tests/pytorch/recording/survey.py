"""Whole architectures through `og.record`, against eager mode.

`python -m tests.pytorch.recording.survey [NAME...]` runs them all. One passes if it has no opaque
call, if the 910B takes its calls, and if a replay on `cpu` has eager mode's results.
"""

import logging
import sys
import warnings

import torch

import opgraph as og
from opgraph.driver.stages import SizesDoNotFit
from opgraph.pytorch.boundary import flattened
from tests.pytorch.eager import outputs
from tests.pytorch.recording.architectures import MAIN, OTHERS

ARCHITECTURES = MAIN | OTHERS


def function_of(architecture):
    torch.manual_seed(0)
    model = architecture.make().eval()
    for tensor in model.state_dict().values():
        if tensor.is_floating_point():  # biases and codebooks start as zeros
            tensor += 0.1 * torch.randn_like(tensor)
    method = getattr(model, architecture.method)

    @torch.no_grad()
    def tensors_of_output(inputs):
        members, _ = flattened(method(**inputs, **architecture.options))  # a cache's tensors too
        return [x for x in members if torch.is_tensor(x) and x.numel()]

    return tensors_of_output


def assert_matches(got, expected):
    """Each within a share of its largest value, since random weights give results of any scale."""
    for ours, theirs in zip(got, expected, strict=True):
        scale = theirs.abs().max().item() if theirs.is_floating_point() else 0
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4 * scale)


def check(architecture, backend="cpu"):
    """Gives whether the replay also takes other inputs than the recorded ones."""
    function = function_of(architecture)
    recorded, others = architecture.inputs(), architecture.inputs()
    expected, expected_of_others = function(recorded), function(others)
    assert not torch.allclose(expected[0], expected_of_others[0], 1e-2), "it ignores its inputs"
    graph = og.record(function, recorded)
    replay = og.compile(graph, backend)
    assert_matches(outputs(replay(recorded)), expected)
    refusals = [call.refusal for call in og.launches(graph).calls if call.refusal]
    assert not refusals, refusals[0]
    try:
        got = replay(others)
    except SizesDoNotFit:
        return False
    assert_matches(outputs(got), expected_of_others)
    return True


def passes(name):
    try:
        takes_others = check(ARCHITECTURES[name])
    except Exception as error:
        print(f"fails {name}: {type(error).__name__}: {' '.join(str(error).split())[:400]}")
        return False
    note = "" if takes_others else ", and refuses inputs that take other branches"
    print(f"passes {name}{note}", flush=True)
    return True


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    passed = {name: passes(name) for name in sys.argv[1:] or ARCHITECTURES}
    for title, table in ("main", MAIN), ("others", OTHERS):
        verdicts = [passed[name] for name in table if name in passed]
        print(f"{title}: {sum(verdicts)} of {len(verdicts)} pass")
    raise SystemExit(not all(passed.values()))
