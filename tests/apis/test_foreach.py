"""What the records of the list APIs and the optimizers do not show."""

import numpy as np
import pytest
import torch

import opgraph as og
from opgraph import aclnn
from opgraph.ascend import device_program
from opgraph.ascend.chips import DEFAULT_CHIP
from opgraph.driver import compiled
from opgraph.lowering.errors import Meaningless

PAIR = ["f32[2,3]", "f32[4]"]


@pytest.mark.parametrize(
    ("status", "call"),
    [
        # A generated API leaves shapes, ranks and all but the first dtype to its tiling.
        (561002, ("ForeachAbs", PAIR, ["f32[2,3]", "f32[3]"])),
        (561002, ("ForeachAbs", ["f32[2]", "f16[2]"], ["f32[2]", "f16[2]"])),
        (561002, ("ForeachAbs", ["f32[1,1,1,1,1,1,1,1,1]"], ["f32[1]"])),
        (561002, ("ForeachMaximumList", PAIR, ["f32[3,2]", "f32[4]"], PAIR)),
        (561002, ("ForeachAddScalar", PAIR, "f32[2]", PAIR)),
        (561002, ("ForeachNorm", PAIR, 2, ["f32[]", "f32[2]"])),
        (161002, ("ForeachAbs", ["f32[2]"], ["f16[2]"])),
        (0, ("ForeachAbs", PAIR, ["f32[6]", "f32[2,2]"])),
        # One that is written by hand checks them itself.
        (161002, ("ForeachSqrt", PAIR, ["f32[6]", "f32[4]"])),
        (161002, ("ForeachMulList", PAIR, PAIR[:1], PAIR)),
        (161002, ("ForeachAddScalarV2", ["int32[2]"], 0.5, ["int32[2]"])),
        (161002, ("ForeachCopy", ["f16[2]"], ["bf16[2]"])),
        (0, ("ForeachCopy", ["f16[2]"], ["f32[2]"])),
        (161002, ("FusedSgd", PAIR, PAIR, None, None, 0, 0.9, 0.1, 0, False, False, False)),
        (161002, ("FusedSgd", PAIR, PAIR, PAIR, None, 0, 0.9, 0.1, 0.5, True, False, False)),
        (561002, ("AmpUpdateScale", "f32[1]", "i32[1]", "f32[1]", 2, 0.5, 0, "f32[1]", "i32[1]")),
        (161002, ("Einsum", ["f32[2,2]"] * 2, "ij,jk->ik", "f32[2,2]")),
    ],
)
def test_statuses(status, call):
    assert og.check(*call).status == status


def test_the_tilings_limit_on_ranks_is_named():
    verdict = og.check("ForeachAbs", ["f32[1,1,1,1,1,1,1,1,1]"], ["f32[1]"])
    assert verdict.reason.endswith("has rank 9; expected at most 8")


def test_the_kernel_has_only_two_norms():
    assert og.check("ForeachNorm", PAIR, 3, ["f32[]"] * 2)
    with pytest.raises(Meaningless, match="expected 1 or 2"):
        og.lower("ForeachNorm", PAIR, 3)


def test_only_the_v2_apis_round_a_scalar_to_float16():
    x = [np.float16([2**15])]
    assert aclnn.foreach_mul_scalar_v2(x, 2.0**-30, backend="numpy")[0] == 0
    assert aclnn.foreach_mul_scalar_list(x, [2.0**-30], backend="numpy")[0] == 2.0**-15


@pytest.mark.parametrize("wrap", [lambda function: function, og.jit], ids=["call", "jit"])
def test_a_list_of_scalars_may_change_without_compiling(wrap, monkeypatch):
    scale = wrap(lambda x, factors: aclnn.foreach_mul_scalar_list(x, factors, out=x))
    x, expected = [np.float32([1, 2, 3]), np.float32([5])], np.float32([1, 2, 3, 5])
    for step in range(2, 7):
        scale(x, [float(step), -0.5 * step])
        expected *= [step, step, step, -0.5 * step]
        assert np.concatenate(x).tolist() == expected.tolist()
        if step == 3:
            monkeypatch.delattr(compiled.Compiled, "__init__")


@pytest.mark.parametrize("wrap", [lambda function: function, og.jit], ids=["call", "jit"])
def test_a_learning_rate_may_change_without_compiling(wrap, monkeypatch):
    def update(x, m, v, y, grad, steps, lr):
        aclnn.apply_adam_w_v2(x, m, v, None, grad, steps, lr)
        aclnn.fused_sgd([y], [grad], lr=lr)

    update, grad = wrap(update), np.float32([0.5, -1, 2])
    x, m, v, y = [np.full(3, start, np.float32) for start in (1, 0, 0, 1)]
    expected = [torch.ones(3), torch.ones(3)]
    optimizers = torch.optim.AdamW(expected[:1]), torch.optim.SGD(expected[1:])
    for step in range(6):
        lr = 0.1 / (step + 1)
        update(x, m, v, y, grad, np.float32([step]), lr)
        for parameter, optimizer in zip(expected, optimizers, strict=True):
            parameter.grad, optimizer.param_groups[0]["lr"] = torch.tensor(grad), lr
            optimizer.step()
        np.testing.assert_allclose([x, y], torch.stack(expected), rtol=1e-5)
        if step == 1:
            monkeypatch.delattr(compiled.Compiled, "__init__")


def test_a_list_that_is_too_long_for_the_library_runs_here():
    x = [np.float32([n]) for n in range(300)]
    aclnn.foreach_add_list_v2(x, x, 2.0, out=x, backend="numpy")
    assert np.concatenate(x).tolist() == list(range(0, 900, 3))
    with pytest.raises(Meaningless, match="both are written"):
        aclnn.foreach_abs(x, out=[*x[1:], x[1]])


@pytest.mark.parametrize(
    ("call", "kernels"),
    [
        (("ForeachAbs", PAIR), ["ForeachAbs"]),
        (
            ("ForeachAddListV2", PAIR, PAIR, 1.0),
            ["aclnnForeachAddListV2_ForeachAddListV2_ForeachAddList"],
        ),
        (("ForeachDivScalarList", PAIR, [1.0, 2.0]), ["ForeachDivScalarList"]),
        (
            ("ApplyAdamWV2", *["f32[8]"] * 3, None, "f32[8]", "int64[1]"),
            ["aclnnApplyAdamWV2_ApplyAdamWV2_ApplyAdamWV2"],
        ),
        (("FusedSgd", PAIR, PAIR), ["aclnnFusedSgd_FusedSgd_FusedSgd"]),
        (("AmpUpdateScale", "f32[1]", "i32[1]", "f32[1]"), ["AmpUpdateScale"]),
    ],
)
def test_one_kernel_for_a_call(call, kernels):
    assert [kernel.name for kernel in og.launches(og.lower(*call)).kernels] == kernels


def test_the_npu_works_in_place_but_writes_no_strided_member():
    def sent(*specs):
        graph = og.trace(lambda x: aclnn.foreach_mul_scalar_v2(x, 2.0, out=x), list(specs))
        program = device_program(graph.program, False, (), DEFAULT_CHIP)
        return [node.attrs["api"] for node in program.nodes if "api" in node.attrs]

    assert sent(*PAIR) == ["aclnnForeachMulScalarV2"]
    assert sent("f32[4]", "f32[2,3]{strides=[1,2]}")[-2:] == [
        "aclnnForeachMulScalarV2",
        "aclnnInplaceCopy",
    ]


def test_adam_with_states_of_different_dtypes():
    """After one step from zero states, a parameter has moved by lr against its gradient."""
    var, m, v = np.float32([1, 1]), np.zeros(2, np.float16), np.zeros(2, np.float32)
    aclnn.apply_adam_wv2(var, m, v, None, np.float16([2, -4]), np.int64([0]), 0.25, weight_decay=0)
    np.testing.assert_allclose(var, [0.75, 1.25], rtol=1e-6)
    np.testing.assert_allclose(m, [0.2, -0.4], rtol=1e-3)


def test_an_unwanted_bias_gradient_is_left_alone():
    state, bias = np.ones((1, 2), np.float32), np.full(3, 7, np.float32)
    inputs = *[state] * 4, np.ones((1, 8), np.float32), False
    aclnn.thnn_fused_lstm_cell_backward(*inputs, out=(None, None, bias), backend="numpy")
    assert bias.tolist() == [7] * 3


def test_the_api_without_nn_in_its_name():
    x, out = np.ones(4, np.float32), np.empty((3, 1), np.complex64)
    size, executor = aclnn.aclStftGetWorkspaceSize(x, None, out, 4, 1, 4, False, True, True)
    assert aclnn.aclStft(bytearray(size), size, executor) == 0
    np.testing.assert_allclose(out[:, 0], [4, 0, 0], atol=1e-6)
