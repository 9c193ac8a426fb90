"""Follows the report's advice in real source, and records the edited source again."""

import inspect
import json
import os
import random
import re
import runpy
import sys
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

import opgraph as og
from opgraph import advice
from opgraph.advice.fused import FUSIONS
from opgraph.advice.optimizers import OPTIMIZERS
from opgraph.views.advice import advice_for, as_dict
from tests.applied_advice import assert_holds
from tests.command_line import opgraph
from tests.profiles.writing import Row, write_table
from tests.pytorch.eager import outputs

PRELUDE = """\
import torch, torch.utils.checkpoint, torch_npu
from torch import nn
F, bf16, inf = nn.functional, torch.bfloat16, torch.inf
torch.manual_seed(0)
def randn(*shape, dtype=bf16): return torch.randn(shape).to(dtype).npu()
def rotate(x): return torch.cat((-x[..., 32:], x[..., :32]), -1)
def repeat(x):
    x = x[:, :, None].expand(2, 2, 2, 6, 64)
    return x.reshape(2, 4, 6, 64)
def pairs(x): return torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2)
attend = F.scaled_dot_product_attention
x, dy, wide = randn(2, 4, 6, 64), randn(2, 4, 6, 64), randn(2, 4, 6, 64, dtype=torch.float32)
key, value, cos, sin = randn(2, 2, 6, 64), randn(2, 2, 6, 64), randn(6, 64), randn(6, 64)
seen = torch.ones(6, 6, dtype=torch.bool).tril().npu()
net = nn.Module()
net.forward = lambda: step()
weight = net.weight = nn.Parameter(randn(64), requires_grad=False)
a, b = net.a, net.b = [nn.Parameter(randn(64, 64) / 8, requires_grad=False) for _ in "ab"]
"""


class Case(NamedTuple):
    """`body` computes y. Following the advice turns its line marked `# edit` into `edited`.

    There, `{write}` is the advice's own line, with `rest` for its dots.
    """

    kind: str
    body: str
    edited: str = "{write}"
    setup: str = ""
    rest: str = ""
    trained: str = ""  # the tensors whose gradients are results too
    exact: bool = False
    words: str = ""  # in its text, to tell it from other advice of its kind

    def source(self, body):
        lines = [*body.splitlines(), "return [y]"]
        if self.trained:
            lines[-1] = f"return [y, *torch.autograd.grad(y, [{self.trained}], dy.to(y.dtype))]"
        trained = f"[t.requires_grad_() for t in [{self.trained}]]"
        header = f"{PRELUDE}{self.setup}\n{trained}\ndef step(x=x):\n"
        return header + "".join(f"    {line}\n" for line in lines)


NORM = "h = x.float(); h = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-5)"
SUM = "residual, branch = x, dy\n"
ROTARY = "y = x * cos + rotate(x) * sin  # edit"
GQA = "query = x\ny = attend(query, repeat(key), value.repeat_interleave(2, 1), seen)  # edit"
MASKED = "y = attend(query, key, value, mask, scale=0.2, enable_gqa=True)  # edit"
GATED = "gate, up = x.chunk(2, -1); y = F.silu(gate) * up  # edit"
FLOAT32 = "x = wide; weight = net.weight = nn.Parameter(weight.float())"
CASES = [
    *[
        Case("npu_rms_norm", f"{body}  # edit", setup=setup, trained=trained)
        for trained in ("", "x, weight", "x")
        for setup, body in [
            ("", f"{NORM}; y = weight * h.to(x.dtype)"),
            ("", "y = F.rms_norm(x, (64,), weight, 1e-5)"),
            (FLOAT32, f"{NORM}; y = h * weight"),
        ]
        if trained or not setup
    ],
    Case(  # as under autocast, with a float32 weight
        "npu_rms_norm",
        f"x = x.float()\n{NORM}; y = weight * h.to(bf16)  # edit",
        setup="weight = net.weight = nn.Parameter(weight.float())",
        trained="x, weight",
    ),
    Case("npu_rms_norm", f"{NORM}; y = h.to(bf16)  # edit", setup="ones = weight * 0 + 1"),
    Case(
        "npu_add_rms_norm", f"{SUM}x = x + dy; {NORM}; y = weight * h.to(bf16)  # edit\ny = y * x"
    ),
    Case("npu_add_rms_norm", f"{SUM}y = torch_npu.npu_rms_norm(x + dy, weight)[0]  # edit"),
    Case("npu_swiglu", GATED),
    Case("npu_swiglu", GATED, setup="x = randn(2, 4, 6, 128)", trained="x"),
    Case(
        "npu_swiglu_joined",
        "y = F.silu(F.linear(x, a)) * F.linear(x, b)  # edit",
        setup="gate_up = torch.cat((a, b))",
    ),
    Case("npu_rotary_mul", ROTARY),
    Case("npu_rotary_mul", ROTARY, setup="x = x[0]"),
    Case("npu_rotary_mul", ROTARY, trained="x"),
    Case("npu_rotary_mul_interleave", "y = x * cos + pairs(x) * sin  # edit"),
    Case("enable_gqa", GQA, rest="seen"),
    Case("enable_gqa", GQA, rest="seen", trained="x, key, value"),
    *[
        Case("bool_mask", f"query = x\nmask = {mask}\n{MASKED}", rest="scale=0.2, enable_gqa=True")
        for mask in ("x.new_zeros(6, 6).masked_fill(~seen, -inf)", "(1 - seen.to(bf16)) * -1e9")
    ],
    Case(
        "ai_core_dtype",
        "y = x.cumsum(0)  # edit",
        setup="x = torch.arange(64).npu(); operator = torch.cumsum",
        rest="0",
    ),
    Case("needless_expand", "y = x * x[0].expand_as(x)  # edit", "y = x * x[0]", exact=True),
    Case(
        "repeated",
        "h = x.float()\ny = h.sin() * x.float().cos()  # edit",
        "y = h.sin() * h.cos()",
        exact=True,
    ),
    Case(
        "converted_weight",
        "y = wide @ a.float()  # edit",
        "y = wide @ kept",
        "kept = a.float()",
        exact=True,
    ),
    Case(
        "strided_argument",
        "y = x.relu()  # edit",
        "y = made.relu()",
        "x = x.mT; made = x.contiguous()",
        exact=True,
    ),
    Case(
        "mixed_operands", "y = (x - wide).to(bf16)  # edit", "y = x - made", "made = wide.to(bf16)"
    ),
    Case("round_trip", "y = x.float().to(bf16) * 2  # edit", "y = x * 2", exact=True),
    Case("needless_cast", "y = x.float() * wide  # edit", "y = x * wide", exact=True),
    Case("one_dtype", "y = x.float().softmax(-1).to(bf16)  # edit", "y = x.softmax(-1).to(bf16)"),
    Case("needless_copy", "y = x.clone() + 1  # edit", "y = x + 1", exact=True),
    Case("transposed_factor", "y = x @ x.mT.contiguous()  # edit", "y = x @ x.mT"),
    Case("copied_temporary", "y = (x * 2).clone()  # edit", "y = x * 2", exact=True),
    Case(
        "fused_projection",
        "p, q = (x @ a).chunk(2, -1); y = p * q  # edit",
        "y = (x @ left) * (x @ right)",
        "left, right = (part.contiguous() for part in a.chunk(2, -1))",
    ),
]
STEPS = [
    ("fused_adamw", "AdamW", "lr=0.1, betas=(0.8, 0.9)", "foreach=True"),
    ("fused_adamw", "Adam", "lr=0.1", "foreach=False"),
    ("fused_sgd", "SGD", "lr=0.1, momentum=0.9, weight_decay=0.1", "foreach=True"),
    ("fused_sgd", "SGD", "lr=0.1, momentum=0.9, dampening=0.5", "foreach=False"),
]
TRAINING = """
weights = [nn.Parameter(randn(*shape, dtype=torch.float32)) for shape in ([8, 8], [8], [8])]
parameters = weights
{optimizer}
def step():
    sum((x * weights[0]).sin().sum() for x in weights).backward()
    optimizer.step()
    optimizer.zero_grad()
    return [x.detach() for x in weights]
step()
states = [*weights, *(x for state in optimizer.state.values() for x in state.values())]
saved = [x.detach().clone() for x in states]
net.rewind = lambda: [x.detach().copy_(old) for x, old in zip(states, saved)]
"""


@pytest.fixture(autouse=True, scope="module")
def stand_in():
    with og.npu_stand_in():
        yield


class Run(NamedTuple):
    graph: og.Graph
    results: list
    net: object = None

    @property
    def edits(self):
        return advice_for(self.graph, og.launches(self.graph)).ranked


def run(path, source, steps=1):
    path.write_text(source)
    net, results = runpy.run_path(str(path))["net"], []

    def recorded():
        for _ in range(steps):
            results[:] = net()
        return results

    return Run(og.record(recorded), results, net)


def assert_saves(edit, before, after):
    old, new = og.launches(before.graph), og.launches(after.graph)
    assert len(old.kernels) - len(new.kernels) == edit.saving.kernels
    assert old.duration_us - new.duration_us == pytest.approx(edit.saving.duration_us, rel=0.05)
    assert not any(call.refusal for call in new.calls)


def assert_near(results, expected, tolerance):
    for result, wanted in zip(results, expected, strict=True):
        largest = wanted.abs().max().item()
        torch.testing.assert_close(result, wanted, rtol=0, atol=tolerance * largest)


def test_every_kind_of_advice_has_a_case():
    sources = "".join(x.read_text() for x in Path(advice.__file__).parent.glob("*.py"))
    kinds = {*re.findall(r'(?:Advice|_prepared)\(\s*"(\w+)"', sources)}
    kinds |= {row.kind for row in (*FUSIONS, *OPTIMIZERS)}
    assert kinds == {case[0] for case in (*CASES, *STEPS)}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.kind)
def test_the_edited_source_gives_the_same_results_and_saves_what_was_said(case, tmp_path):
    source = case.source(case.body)
    before = run(tmp_path / "before.py", source)
    edit = next(x for x in before.edits if x.first.kind == case.kind)
    line = source.splitlines()[edit.place.line - 1].strip()
    assert line.endswith("# edit")
    assert edit.first.exact == case.exact
    edited = case.edited.format(write=edit.first.code.replace(", ...", f", {case.rest}"))
    after = run(tmp_path / "after.py", case.source(case.body.replace(line, edited)))
    is_close = not case.exact and before.results[0].is_floating_point()
    assert_near(after.results, before.results, 0.02 * is_close)
    assert_saves(edit, before, after)
    # The rewrite that the saving was worked out on computes the same too.
    assert_near(replayed(edit, before.graph), before.results, max(0.02 * is_close, 1e-6))


@pytest.mark.parametrize(
    "case",
    {case.kind: case for case in reversed(CASES) if not case.trained}.values(),
    ids=lambda case: case.kind,
)
def test_an_exported_model_gets_the_same_advice(case, tmp_path):
    (path := tmp_path / "model.py").write_text(case.source(case.body))
    names = runpy.run_path(str(path))
    graphs = og.from_torch(names["step"], names["x"]), og.record(names["net"])
    exported, recorded = (
        [x.saving for x in Run(graph, []).edits if x.first.kind == case.kind] for graph in graphs
    )
    assert exported == recorded != []


def replayed(edit, graph):
    results = og.compile(assert_holds(edit.first, graph), "numpy")()
    return [x.npu() for x in outputs(results)]


@pytest.mark.parametrize(("kind", "name", "settings", "how"), STEPS)
def test_a_fused_optimizer_takes_the_same_step(kind, name, settings, how, tmp_path):
    def trained(line):
        return run(tmp_path / "train.py", PRELUDE + TRAINING.format(optimizer=line), steps=2)

    before = trained(f"optimizer = torch.optim.{name}(parameters, {settings}, {how})")
    (edit,) = [x for x in before.edits if x.first.kind == kind]
    after = trained(edit.first.code.replace("...", settings))
    assert_near(after.results, before.results, 1e-5)
    assert_saves(edit, before, after)
    before.net.rewind()
    assert_near(replayed(edit, before.graph), after.results, 1e-5)


@pytest.mark.parametrize(
    "optimizer",
    [
        "Adam(parameters, weight_decay=0.1)",  # which AdamW would apply differently
        "AdamW(parameters, maximize=True)",
        "AdamW(parameters, fused=True)",
        "SGD(parameters, momentum=0.9, nesterov=True)",
        "RAdam(parameters)",
        "NAdam(parameters)",
    ],
)
def test_no_fused_optimizer_that_would_take_another_step(optimizer, tmp_path):
    source = PRELUDE + TRAINING.format(optimizer=f"optimizer = torch.optim.{optimizer}")
    assert not [x for x in run(tmp_path / "train.py", source).edits if "fused" in x.first.kind]


@pytest.mark.parametrize(
    "case",
    [
        Case("npu_rms_norm", f"{NORM.replace('-1', '-2')}; y = h.to(bf16)"),
        Case("npu_rms_norm", f"{NORM.replace('h.pow', 'wide.pow')}; y = h.to(bf16)"),
        Case("npu_rms_norm", "y = wide.mul_(wide.pow(2).mean(-1, True).add(1e-5).rsqrt())"),
        Case("npu_swiglu", "y = F.silu(x[0, 0, 0, 0]) * x[0, 0, 0, 1]"),
        Case("npu_add_rms_norm", f"x = x + dy; {NORM}; y = weight * h.to(bf16)", trained="x"),
        Case("npu_swiglu", "up, gate = x.chunk(2, -1); y = F.silu(gate) * up"),
        Case("npu_swiglu_joined", "y = F.silu(F.linear(x, a)) * F.linear(x, b)", trained="a"),
        Case("npu_rotary_mul", "y = dy * cos + rotate(x) * sin"),
        Case("npu_rotary_mul", "y = x * cos + torch.cat((-x[..., :32], x[..., 32:]), -1) * sin"),
        Case("enable_gqa", "y = attend(x, key.repeat(1, 2, 1, 1), value.repeat(1, 2, 1, 1))"),
        Case("enable_gqa", "y = attend(x, *[t.repeat_interleave(2, 2) for t in (x, dy)])"),
        Case("bool_mask", "y = attend(x, x, x, seen.to(bf16) * -2)"),
        # These only happened to hold in this run: a mask's values, a threshold, a cache.
        Case("bool_mask", "y = attend(x, x, x, mask)", setup="mask = x.new_zeros(6, 6)"),
        Case("needless_cast", "y = x.float() > limit.item()", setup="limit = wide.new_ones(())"),
        Case("converted_weight", "y = wide @ cache.float()", setup="cache = randn(64, 64)"),
        # A buffer would get no gradient, and a shared cast would sum the gradients in float32.
        Case("converted_weight", "y = wide @ a.float()", trained="a"),
        Case("repeated", "y = x.float().sin() * x.float().cos()", trained="x"),
        # A rotary embedding in float32 would break attention, and bfloat16 a float32 router.
        Case("one_dtype", "y = attend(x * wide.cos().to(bf16), x, x)"),
        Case(
            "one_dtype",
            "q = x * wide.cos().to(x.dtype)\n"
            "y = (q @ q.mT).softmax(-1, dtype=torch.float32).to(q.dtype) @ x",
            words="float32",
        ),
        Case("one_dtype", "y = F.linear(x.float(), wide[0, 0]).softmax(-1).to(bf16)"),
        # Neither a copy nor a sum has a backward call, though the weight is trained.
        Case("converted_weight", "t = a.t().contiguous()\ny = x @ t", trained="a"),
        Case("converted_weight", "t = b + a.t()\ny = x @ t", trained="a"),
        # Each y would follow h into bfloat16.
        Case("one_dtype", "h = x.float()\ny = h.softmax(-1) * dy.to(h.dtype)"),
        *[
            Case("needless_cast", f"h = x.float(); y = h * {other}", words="drop the cast")
            for other in ("wide.to(h.dtype)", "wide.to(h)", "wide.type_as(h)", "torch.ones_like(h)")
        ],
        Case("needless_cast", "h = x.float()\ng = h[0]\ny = h * g.new_ones(64)"),
        Case("needless_cast", "y = f(x.float())", setup="def f(t): return t * wide.to(t.dtype)"),
        Case("needless_cast", "h = f(x); y = h * wide.to(h)", setup="def f(t): return t.float()"),
    ],
    ids=lambda case: case.kind,
)
def test_no_advice_that_would_not_hold(case, tmp_path):
    edits = run(tmp_path / "model.py", case.source(case.body)).edits
    assert case.kind not in [x.first.kind for x in edits if case.words in x.first.text]


@pytest.mark.parametrize("seed", range(4))
def test_fusions_hold_on_random_shapes_and_on_near_misses(seed, tmp_path):
    pick = random.Random(seed).choice
    lines = []
    for _ in range(6):
        rows, half = pick([1, 4, 6]), pick([2, 3, 16])
        low, high = pick(
            [(f":{half}", f"{half}:")] * 3 + [(f"{half}:", f":{half}"), ("::2", "1::2")]
        )
        mean = f"t.pow({pick([2, 2, 2, 4])}).mean({pick([-1, -1, 3, 2])}, keepdim=True)"
        formula = pick(
            [
                f"F.silu(t[..., {low}]) * t[..., {high}]",
                f"t * c + torch.cat((-t[..., {high}], t[..., {low}]), -1) * s",
                f"c[0] * (t * torch.rsqrt({mean} + {pick([1e-6, 0.5])}))",
                f"t / torch.sqrt({mean} + 0.5) * {pick(['s', 's[0]'])}",
            ]
        )
        layout = pick(["", ".transpose(0, 1)", ".float()"])
        lines.append(f"t = x[:, :, :{rows}, :{2 * half}].neg(){layout}")
        lines.append(f"c, s = cos[:{rows}, :{2 * half}] * 1, sin[:{rows}, :{2 * half}] * 1")
        lines.append(f"y.append({formula})")
    before = run(tmp_path / "model.py", Case("", "").source("\n".join(["y = []", *lines])))
    assert before.edits
    for edit in before.edits:
        assert_near(replayed(edit, before.graph), before.results[0], 0.02)


def test_an_edit_says_so_if_it_holds_for_only_some_runs_of_its_line(tmp_path):
    case = Case(
        "", "y = widen(x) * wide + widen(dy) @ a.float()", setup="widen = lambda t: t.float()"
    )
    edits = run(tmp_path / "model.py", case.source(case.body)).edits
    assert [as_dict(x)["exceptions"] for x in edits if x.first.kind == "needless_cast"] == [1]


def test_without_the_source_an_edit_states_what_could_not_be_checked(tmp_path):
    source = Case("", "").source("x = x.float().softmax(-1).to(x.dtype); y = x")
    recorded = run(tmp_path / "model.py", source)
    assert [x.first.text for x in recorded.edits] == ["stay in bfloat16"]
    elsewhere = og.parse(str(recorded.graph).replace("model.py", "absent.py"))
    assert "takes its dtype from this tensor" in Run(elsewhere, []).edits[0].first.text


def test_a_file_that_changed_after_its_graph_was_saved_is_neither_quoted_nor_trusted(tmp_path):
    path, saved, page = (tmp_path / name for name in ("model.py", "step.opgraph", "plan.html"))
    source = Case("", "").source("x = x.float().softmax(-1).to(x.dtype); y = x  # as recorded")
    graph = run(path, source).graph
    saved.write_text(str(graph))
    rows = [Row(x.name, 1) for x in og.launches(graph).kernels]
    profile = write_table(rows, tmp_path / "kernel_details.csv")
    commands = (
        f"report {saved}",
        f"report {saved} --by line",
        f"profile {profile} --against {saved}",
    )

    def printed():
        return [" ".join(opgraph(command).out.split()) for command in commands]

    condition, note = "takes its dtype from this tensor", "has changed since the graph was saved"
    for text in printed():
        assert "# as recorded" in text and condition not in text and note not in text
    path.write_text(source.replace("as recorded", "as edited since"))
    os.utime(path, (saved.stat().st_mtime + 1,) * 2)
    for text in printed():
        assert "# as " not in text and condition in text and note in text
    assert condition in og.explore(saved, path=page).read_text("utf-8")


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize(
    ("kind", "line"),
    [("npu_rms_norm", f"{NORM}; y = weight * h.to(x.dtype)  # edit"), ("npu_rotary_mul", ROTARY)],
)
def test_a_fusion_under_checkpointing_counts_both_runs(kind, line, is_reentrant, tmp_path):
    def source(line):
        return Case("", "").source(
            "y = start = x.detach().requires_grad_()\nweight.requires_grad_()\n"
            f"def layer(x):\n    {line}\n    return y.tanh()\n"
            f"for _ in 'ab': y = torch.utils.checkpoint.checkpoint(layer, y, {options})\n"
            "layer(y).backward(dy); y = start.grad"
        )

    options = f"use_reentrant={is_reentrant}"
    before = run(tmp_path / "before.py", source(line))
    (edit,) = [x for x in before.edits if x.first.kind == kind]
    after = run(tmp_path / "after.py", source(edit.first.code))
    assert (len(edit.pieces), edit.exceptions) == (5, 0)
    assert edit.place._asdict() in as_dict(edit)["lines"]
    assert_near(after.results, before.results, 0.05)
    assert_saves(edit, before, after)


def decode(modeling):
    """The graph of one step of a small model, and the tokens of four."""
    torch.manual_seed(0)
    config = modeling.Qwen3Config(
        vocab_size=256,
        hidden_size=128,
        intermediate_size=256,
        head_dim=64,
        num_hidden_layers=3,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    model = modeling.Qwen3ForCausalLM(config).bfloat16().eval().npu()
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data.uniform_(0.5, 1.5)
    tokens = []

    @torch.no_grad()
    def step(ids):
        output = model(ids, past_key_values=cache)
        tokens.append(output.logits[:, -1:].argmax(-1))
        return tokens[-1]

    cache = modeling.DynamicCache(config=config)
    step(torch.randint(256, (2, 5)).npu())
    graph = og.record(step, tokens[-1])
    for _ in range(2):
        step(tokens[-1])
    return graph, torch.cat(tokens).flatten().tolist()


def test_the_top_advice_on_qwen3_removes_a_third_of_a_decode_steps_launches(tmp_path, monkeypatch):
    stock = import_module("transformers.models.qwen3.modeling_qwen3")
    graph, tokens = decode(stock)
    (path := tmp_path / "decode.opgraph").write_text(str(graph))
    printed = opgraph(f"report {path}").out
    assert printed.startswith("Top advice")
    assert "1. transformers/models/qwen3/modeling_qwen3.py:" in printed
    assert "site-packages" not in printed
    best = json.loads(opgraph(f"report {path} --json").out)["advice"][0]
    assert best["times"] == 4 * 3 + 1

    lines, numbers = inspect.getsource(stock).splitlines(), [x["line"] for x in best["lines"]]
    edited = f"x, weight = hidden_states, self.weight; {best['write']}; return y"
    lines[min(numbers) - 1 : max(numbers)] = [" " * 8 + edited]
    (folder := tmp_path / "models" / "qwen3").mkdir(parents=True)
    (folder / "modeling_edited.py").write_text("\n".join(["import torch_npu", *lines]))
    monkeypatch.setattr(sys.modules[stock.__package__], "__path__", [str(folder)])
    edited_graph, edited_tokens = decode(import_module(".modeling_edited", stock.__package__))

    before, after = (len(og.launches(x).kernels) for x in (graph, edited_graph))
    assert before - after == best["saving"]["kernels"] >= before / 3
    assert edited_tokens == tokens
    assert len(set(tokens)) > 2
