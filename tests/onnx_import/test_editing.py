"""`opgraph opt model.onnx -o better.onnx`."""

import random
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from tests.command_line import opgraph
from tests.onnx_import.models import in_onnxruntime, parsed
from tests.onnx_import.test_damage import WEIGHT, with_external_weight
from tests.onnx_import.test_models import UNMAPPED


@pytest.fixture
def optimized(tmp_path):
    def run(model, options=""):
        onnx.save(model, tmp_path / "a.onnx")
        outcome = opgraph(f"opt {tmp_path}/a.onnx -o {tmp_path}/b.onnx {options}")
        assert outcome.code == 0, outcome.err
        better = onnx.load(tmp_path / "b.onnx")
        onnx.checker.check_model(better, full_check=True)
        assert (better.graph.input, better.graph.output) == (model.graph.input, model.graph.output)
        return better

    return run


def operators(model):
    return " ".join(node.op_type for node in model.graph.node)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Cast<to = 1>(x)  b = Cast<to = 10>(a)  y = Exp(b)", "Exp"),
        (
            "a = Cast<to = 11>(x)  b = Cast<to = 1>(a)  c = Exp(b)  y = Cast<to = 10>(c)",
            "Cast Exp Cast",
        ),
        ("a = Cast<to = 1>(x)  b = Transpose(a)  y = Cast<to = 10>(b)", "Transpose"),
        ("a = Identity(x)  y = Exp(a)", "Exp"),
        (
            "a = Cast<to = 1>(x)  b = Cast<to = 1>(x)  c = Mul(a, b)  y = Cast<to = 10>(c)",
            "Cast Mul Cast",
        ),
        ("a = Cast<to = 6>(x)  y = Cast<to = 10>(a)", "Cast Cast"),
        ("a = Cast<to = 10>(x)  unused = Exp(a)  y = Cast<to = 10>(a)", "Identity"),
    ],
)
def test_needless_nodes_go(optimized, body, left):
    model = parsed(f"g (float16[N,N] x) => (float16[N,N] y) {{ {body} }}")
    assert operators(optimized(model, "--verify")) == left


@pytest.mark.parametrize(
    "body", ["t = Transpose(x)  a = Transpose(t)", "s = Shape(x)  a = Reshape(x, s)"]
)
def test_needless_views_go_unless_onnxruntime_rounds_at_them(optimized, body):
    single, half = (
        parsed(f"g ({dtype}[N,N] x) => ({dtype}[N,N] y) {{ {body}  y = Exp(a) }}")
        for dtype in ("float", "float16")
    )
    assert operators(optimized(single)) == "Exp"
    assert optimized(half) == half


def test_arithmetic_on_fixed_sizes_becomes_a_constant(optimized):
    model = parsed("""g (float[2,3] x) => (float[6] y) {
        shape = Shape(x)
        size = ReduceProd(shape)
        y = Reshape(x, size)
    }""")
    assert operators(better := optimized(model)) == "Constant Reshape"
    assert in_onnxruntime(better, {"x": np.ones((2, 3), "f")})[0].shape == (6,)


def test_metadata_and_opaque_nodes_stay(optimized):
    model = parsed(UNMAPPED)
    helper.set_model_props(model, {"licence": "MIT"})
    model.doc_string, model.producer_name, model.graph.node[1].doc_string = "a", "b", "c"
    assert optimized(model) == model


def test_no_edit_rests_on_an_assumption(optimized):
    """The import takes N to equal M, for which the Expand would be needless."""
    model = parsed("""g (float[N] x, float[M] t) => (float[M] y) {
        s = Shape(t)
        a = Expand(x, s)
        y = Neg(a)
    }""")
    assert optimized(model) == model


def test_an_initializer_that_a_caller_may_replace_is_no_constant(optimized):
    text = "g (float[2] x {}) => (float[2] y) <float k = {{1}}> {{ a = Mul(x, k)  y = Exp(a) }}"
    assert operators(optimized(parsed(text.format("")))) == "Exp"
    assert operators(optimized(parsed(text.format(", float k")))) == "Mul Exp"


def test_only_the_chosen_passes_count(optimized):
    model = parsed(
        "g (float16[2] x) => (float16[2] y) { a = Cast<to = 1>(x)  y = Cast<to = 10>(a) }"
    )
    assert operators(optimized(model, "--passes dce,noops")) == "Cast Cast"


def test_external_data_goes_beside_the_new_file(tmp_path):
    source = with_external_weight(tmp_path / "old" / "m.onnx")
    assert opgraph(f"opt {source} -o {tmp_path}/b.onnx").code == 0
    assert (tmp_path / "b.onnx.data").read_bytes() == WEIGHT.tobytes()
    assert (in_onnxruntime(tmp_path / "b.onnx", {"x": WEIGHT})[0] == 2 * WEIGHT).all()


def test_only_an_onnx_file_becomes_one(tmp_path):
    assert "use export" in opgraph(f"opt aclnnAbs -o {tmp_path}/b.onnx").err
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(25))
def test_random_chains_keep_their_bits_and_gain_no_node(optimized, seed):
    draws, lines = random.Random(seed), []
    steps = [f"Cast<to = {to}>" for to in (1, 1, 10, 10, 11)] + ["Transpose", "Identity", "Neg"]
    for number in range(1, 12):
        lines.append(
            f"v{number} = {draws.choice(steps)}(v{max(0, number - draws.choice([1, 1, 2]))})"
        )
    lines += ["y = Cast<to = 10>(v11)", f"z = Cast<to = 11>(v{draws.randrange(12)})"]
    model = parsed(f"g (float[4,4] v0) => (float16[4,4] y, double[4,4] z) {{ {' '.join(lines)} }}")
    better = optimized(model)
    added = Counter(operators(better).split()) - Counter(operators(model).split())
    assert set(added) <= {"Identity"}
    assert len(better.graph.node) <= len(model.graph.node)
    x = np.float32([1 + 2**-11, -0.0, 1e30, 1e-9] * 4).reshape(4, 4) * np.float32(
        [[1], [3], [5], [7]]
    )
    runs = [ReferenceEvaluator(each).run(None, {"v0": x}) for each in (model, better)]
    assert [y.tobytes() for y in runs[0]] == [y.tobytes() for y in runs[1]]
