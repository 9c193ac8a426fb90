"""`opgraph report --by line`: the lines behind casts and copies, and the edits that it suggests."""

import json
import zipfile

import numpy as np
import pytest
import torch
from rich.console import Console
from torch import nn

import opgraph as og
from opgraph.ascend import Core
from opgraph.views.advice import advice_for
from opgraph.views.breakdown import (
    Finding,
    Line,
    Module,
    lines_of,
    render_lines,
    render_modules,
)
from opgraph.views.report import report
from tests.applied_advice import advise, assert_holds
from tests.command_line import opgraph
from tests.pytorch.eager import outputs, randn

BF16 = torch.bfloat16
X, COS, SIN = randn(2, 4, 8, dtype=BF16), randn(4, 8, dtype=BF16), randn(1, 4, 8, dtype=BF16)
POSITIONS = torch.arange(64)
WIDE, WEIGHT = randn(2, 4, 8), randn(8, 8, dtype=BF16)


def rms_norm(x):
    variance = x.float().pow(2).mean(-1, keepdim=True)
    normed = x.float() * torch.rsqrt(variance + 1e-6)
    return normed.to(x.dtype)


def rms_norm_edited(x):
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def rotary(x, cos, sin):
    low = x[..., :4]
    high = x[..., 4:]
    return x * cos + torch.cat((-high, low), -1) * sin


def findings(graph):
    lines = lines_of(advice_for(graph, report(graph).launches))
    return [
        (line.code, item.op, item.edit)
        for line in lines
        for item, kernels in line.findings.items()
        for _ in kernels
    ]


def test_each_cast_and_slice_is_traced_to_its_line():
    graph = og.from_torch(lambda x, cos, sin: rotary(rms_norm(x), cos, sin), (X, COS, SIN))
    assert sorted((code, op, edit and edit.mark) for code, op, edit in findings(graph)) == [
        ("high = x[..., 4:]", "Slice", "value-changing"),
        ("low = x[..., :4]", "Slice", "value-changing"),
        ("normed = x.float() * torch.rsqrt(variance + 1e-6)", "Cast", "exact"),
        ("return normed.to(x.dtype)", "Cast", "value-changing"),
        ("variance = x.float().pow(2).mean(-1, keepdim=True)", "Cast", "value-changing"),
    ]


def used_twice(x):
    return x.relu() + x.neg()


WIDE_WEIGHT = WEIGHT.float()
# Words of the advice; the program and its arguments; the same after the edit; kernels saved.
EXACT_EDITS = {
    "once and reuse": (rms_norm, [X], rms_norm_edited, [X], 1),
    ".contiguous() once": (
        *(lambda x: used_twice(x.mT), [X], lambda x: used_twice(x.mT.contiguous()), [X], 1),
    ),
    "drop the cast": (lambda x, y: x.float() * y, [X, WIDE], lambda x, y: x * y, [X, WIDE], 1),
    "round trip": (lambda x: x.float().to(BF16) * 2, [X], lambda x: x * 2, [X], 2),
    "in a buffer": (lambda x: x @ WEIGHT.float(), [WIDE], lambda x: x @ WIDE_WEIGHT, [WIDE], 1),
    "drop the expand": (lambda x: x * x[0].expand_as(x), [X], lambda x: x * x[0], [X], 1),
    "drop the copy": (lambda x: (x * 2).clone() + 1, [X], lambda x: x * 2 + 1, [X], 1),
    "the caller": (torch.nn.ReLU(), [X.mT], torch.nn.ReLU(), [X.mT.contiguous()], 1),
}


@pytest.mark.parametrize("words", EXACT_EDITS)
def test_an_exact_edit_removes_its_kernels_and_keeps_the_values(words):
    before, old_args, after, new_args, saved = EXACT_EDITS[words]
    old, new = og.from_torch(before, old_args), og.from_torch(after, new_args)
    advised = [edit for _, _, edit in findings(old) if edit and words in edit.text]
    assert [edit.exact for edit in advised] == [True] * saved
    launched = [og.launches(graph).kernels for graph in (old, new)]
    counts = [sum(k.role != "work" for k in kernels) for kernels in launched]
    assert counts[0] - counts[1] == saved
    assert torch.equal(before(*old_args), after(*new_args))
    results = outputs([og.compile(old, "numpy")(*old_args), og.compile(new, "numpy")(*new_args)])
    assert torch.equal(*results)
    for advice in advise(old.as_written):
        applied = og.compile(assert_holds(advice, old), "numpy")(*old_args)
        assert torch.equal(outputs(applied)[0], results[0]) or not advice.exact


def split_heads(x):
    parts = (x @ WEIGHT).view(2, 4, 2, 4).transpose(1, 2).chunk(2, -1)
    return parts[0] * parts[1]


HALF = WEIGHT.half()  # in bfloat16, a second product would cast its bias too, and save nothing


def interleaved(x):
    both = nn.functional.linear(x.half(), HALF, HALF[0])
    return both[..., ::2] * both[..., 1::2]


@pytest.mark.parametrize(
    ("words", "function"),
    [
        ("npu_rms_norm", rms_norm_edited),
        ("stay in bfloat16", lambda x: x.float().softmax(-1).mean(0).to(BF16)),
        ("give every operand", lambda x: (x - WIDE).to(BF16)),
        ("a product of its own", split_heads),
        ("a product of its own", interleaved),
        ("drop .contiguous()", lambda x: x @ x.mT.contiguous()),
    ],
)
def test_a_value_changing_edit_saves_what_it_says_and_only_rounds_otherwise(words, function):
    graph = og.from_torch(function, X)
    (advice,) = [advice for advice in advise(graph.as_written) if words in advice.text]
    assert not advice.exact
    (result,) = outputs(og.compile(assert_holds(advice, graph), "numpy")(X))
    torch.testing.assert_close(result, function(X), rtol=0.03, atol=0.03)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: (x.float() @ y.mT).to(BF16),  # a float32 router
        lambda x, y: nn.functional.scaled_dot_product_attention(x * y.sin().to(BF16), x, x),
        lambda x, y: x.neg().float(),
    ],
)
def test_no_advice_to_keep_a_dtype_that_a_later_operator_or_the_caller_would_not_expect(function):
    found = findings(og.from_torch(function, (X, WIDE)))
    assert found
    assert not [edit for _, _, edit in found if edit and "stay in" in edit.text]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: y.to(BF16).float(),
        lambda x, y: x.float() * y[0, 0, 0],
        lambda x, y: x.float().add_(1) * x.float().sin(),
        lambda x, y: x.float().sin() * x.add_(1).float().sin(),
        lambda x, y: x[0].expand_as(x) * x[1],
        lambda x, y: y.sum().expand_as(x) * x,
        lambda x, y: (z := x * 2).clone().add_(1) * z,
        lambda x, y: torch.cat((-x[..., :4], x[..., 4:]), -1) * x,
        lambda x, y: (rotated := torch.cat((-x[..., 4:], x[..., :4]), -1), rotated * x),
        lambda x, y: torch.cat((-x[..., 4:], x[..., :4]), -1) * (y > 0),
        lambda x, y: torch.arange(8).float().sin() * y,  # positions move on when decoding
        lambda x, y: POSITIONS[4:12].float().sin() * y,
        lambda x, y: (x.float(), x.lgamma_()),
        lambda x, y: (x.float(), x.prod(0), x // 0.3),
    ],
)
def test_no_exact_edit_where_it_would_change_the_result(function):
    found = findings(og.from_torch(function, (X, WIDE)))
    assert found
    assert not [edit for _, _, edit in found if edit and edit.exact]


def test_a_cast_that_torch_npu_does_not_launch_is_no_finding():
    assert findings(og.from_torch(lambda x: x * 0.1, X.half())) == []


def test_exact_edits_can_be_made_together():
    """Without both casts, or without the cast and the expand, the product is bfloat16."""
    for function in (
        lambda x, y: x.float() * x.neg().float(),
        lambda x, y: x.float() * y.sum().expand_as(x),
    ):
        found = findings(og.from_torch(function, (X, WIDE)))
        assert [bool(edit and edit.exact) for _, _, edit in found].count(True) == 1


def test_a_constant_that_an_operator_widens_inside_is_not_kept_wide():
    found = findings(og.from_torch(lambda x: x + WEIGHT[0] // 0.3, X))
    assert found
    assert not [edit for _, _, edit in found if edit and "float32 copy" in edit.text]


def test_a_cast_that_its_line_undoes_can_still_be_shared():
    graph = og.from_torch(lambda x: x.float().softmax(-1).to(BF16) * x.float().sum(), X)
    (advice,) = [advice for advice in advise(graph.as_written) if "reuse" in advice.text]
    assert advice.exact
    assert_holds(advice, graph)


def test_names_cannot_steer_the_terminal():
    name, console = "[red]a\x1b[2Jb", Console(width=200)
    line = Line(name, 1, "", {Finding("Cast", "", "", name, "", None, Core.AI_CORE): []})
    with console.capture() as captured:
        console.print(*render_lines([line]), *render_modules({name: Module()}))
    assert captured.get().count("[red]a [2Jb") == 3


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.qk = nn.Linear(8, 16, bias=False, dtype=BF16)

    def forward(self, x):
        query, key = self.qk(x).chunk(2, -1)
        return (query * key).float()


def test_commands_take_a_pt2_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = nn.Sequential(Block())
    torch.export.save(torch.export.export(model, (X,)), "model.pt2")
    printed = opgraph("report model.pt2 --by line").out
    assert "query, key = self.qk(x).chunk(2, -1)" in printed
    assert "value-changing: give each part a product of its own" in printed
    modules = json.loads(opgraph("report model.pt2 --by module --json").out)["modules"]
    counts = {path: (x["kernels"], x["casts"], x["copies"]) for path, x in modules.items()}
    assert counts == {"0.qk": (1, 0, 0), "0": (4, 1, 2)}
    assert opgraph("run model.pt2 -o result.npy").code == 0
    result = torch.from_numpy(np.load("result.npy"))
    torch.testing.assert_close(result, model(X), rtol=0.02, atol=0.02)
    assert opgraph("export model.pt2 -o model.onnx").code == 0


class Custom:
    """Not on the list of what PyTorch's safe mode unpickles."""


def test_a_pt2_file_that_needs_pickle_or_is_damaged_is_refused(tmp_path):
    program = torch.export.export(nn.ReLU(), (X,))
    program._example_inputs = (X,), {"extra": Custom()}
    torch.export.save(program, tmp_path / "pickled.pt2")
    (tmp_path / "text.pt2").write_text("no archive")
    torch.export.save(torch.export.export(nn.ReLU(), (X,)), tmp_path / "repacked.pt2")
    with zipfile.ZipFile(tmp_path / "repacked.pt2", "a") as archive:
        archive.writestr("__MACOSX/._repacked", "")
    causes = {"pickled": "safe mode", "text": "not a zip", "absent": "No such file"}
    for name, cause in (causes | {"repacked": "__MACOSX"}).items():
        outcome = opgraph(f"show {tmp_path / name}.pt2")
        assert outcome.code != 0
        assert cause in outcome.err
