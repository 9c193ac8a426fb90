import numpy as np
import pytest

import opgraph as og
from opgraph import aclnn
from opgraph.ascend import simplify
from opgraph.ir.verifier import verify_graph
from opgraph.lowering.program import lower_program
from tests.applied_advice import advise, assert_holds
from tests.programs import CALLS, random_program


def calls(program):
    names = (node.attrs["api"] for node in program.nodes if "api" in node.attrs)
    return " ".join(name.removeprefix("aclnn") for name in names)


def written_after_the_copy(x):
    kept = x.copy()
    x += 1
    return aclnn.neg(kept)


def written_copy(x):
    own = x.copy()
    own += 1
    return own, aclnn.neg(x)


def stored_in_a_view(x, y):
    x[1:] = aclnn.neg(y[1:])


def stored_over_its_input(x):
    x[1:] = aclnn.neg(x[:-1])


def source_written_before_the_store(x, y):
    negated = aclnn.neg(y)
    y += 1
    x[...] = negated


def repeat_that_is_written(x):
    first, second = aclnn.neg(x), aclnn.neg(x)
    first += 1
    return first, second


def wide(x):
    return x.astype("float32")


CASES = [
    (lambda x: (aclnn.exp(x), aclnn.neg(x))[1], "f32", "Neg"),
    (lambda x: aclnn.neg(x.T) + aclnn.neg(x.T), "f32", "Neg Add"),
    (lambda x: (x * 0.0, x * -0.0), "f32", "Muls Muls"),
    (repeat_that_is_written, "f32", "Neg Neg InplaceAdds"),
    (lambda x, y: wide(x) > wide(y), "f16 f16", "GtTensor"),
    (lambda x: wide(x) > 0.5, "f16", "GtScalar"),
    (lambda x: wide(x) * 0.1, "f16", "Cast Muls"),
    (lambda x, y: wide(x) + y, "f16 f32", "Add"),
    (lambda x, y: wide(x) * wide(y), "f16 f16", "Cast Mul"),
    (lambda x: aclnn.neg(wide(x).astype("float16")), "f16", "Neg"),
    (lambda x: wide(x).astype("float16"), "f16", ""),
    (lambda x: wide(x.astype("float16")), "f32", "Cast Cast"),
    (lambda x: wide(x).astype("float16"), "f64", "Cast Cast"),
    (lambda x, y: wide(x > y), "f32 f32", "GtTensor"),
    (
        lambda x, y: aclnn.hardsigmoid_backward(wide(x), wide(y)).astype("f16"),
        "f16 f16",
        "Cast HardsigmoidBackward",
    ),
    (lambda x, y: x.astype("int32") > y.astype("int32"), "i16 i16", "Cast GtTensor"),  # not AI CPU
    (lambda x, y: aclnn.cdist(wide(x), y), "f16 f32", "Cast Cdist"),
    (lambda x: aclnn.neg(x.T.copy()), "f32", "Neg"),
    (lambda x: x.T.copy(), "f32", "InplaceCopy"),
    (lambda x: aclnn.neg(x.T.reshape(-1)), "f32", "InplaceCopy Neg"),
    (lambda x: (aclnn.neg(t := x.T.copy()), aclnn.abs(t)), "f32", "InplaceCopy Neg Abs"),
    (lambda x: x.T.copy() @ x, "f32", "InplaceCopy Matmul"),
    (written_after_the_copy, "f32", "InplaceCopy InplaceAdds Neg"),
    (written_copy, "f32", "InplaceCopy InplaceAdds Neg"),
    (stored_in_a_view, "f32 f32", "Neg"),
    (stored_over_its_input, "f32", "Neg InplaceCopy"),
    (source_written_before_the_store, "f32 f32", "Neg InplaceAdds InplaceCopy"),
]


@pytest.mark.parametrize("size", [4, "N"])
@pytest.mark.parametrize(("function", "dtypes", "expected"), CASES)
def test_what_goes_and_what_stays(function, dtypes, expected, size):
    graph = og.trace(function, *[og.TensorSpec([size, size], dtype) for dtype in dtypes.split()])
    program = simplify(graph.program)
    assert calls(program) == expected
    if size == 4:
        assert og.verify(graph.at({}), lower_program(program)) is None


@pytest.mark.parametrize("first", range(0, 120, 30))
def test_random_programs_keep_their_bits_and_gain_no_kernel(first):
    shortened = 0
    for seed in range(first, first + 30):
        program = random_program(seed, (*CALLS, *["aclnnCast x, d"] * 12))
        graph = program.graph
        simplified = lower_program(simplify(graph.program))
        verify_graph(simplified.program)
        runs = (program.run(og.compile(x, "numpy", optimize=False)) for x in (simplified, graph))
        program.assert_same(*runs)
        assert len(og.launches(simplified).kernels) <= len(og.launches(graph).kernels), program
        shortened += len(calls(simplified.program)) < len(calls(graph.program.pruned()))
    assert shortened


def test_launches_follow_the_graphs_state_also_through_a_file():
    graph = og.trace(lambda x: wide(x) > wide(x.T), np.ones((4, 4), np.float16))
    for version, count in (graph, 4), (og.optimize(graph), 2):
        assert len(og.launches(version).kernels) == count
        assert len(og.launches(og.parse(str(version))).kernels) == count


def test_a_reversed_view_becomes_a_flip_on_the_device():
    graph = og.trace(lambda x: aclnn.neg(x[::-1]), og.spec("float32[4]"))
    assert "aclnnFlip" in og.launches(graph).kernels[0].note
    assert [call.api for call in og.launches(og.optimize(graph)).calls] == ["aclnnFlip", "aclnnNeg"]


def test_a_foreach_call_that_reads_the_flag_that_it_writes_gets_a_copy_of_it():
    def unscale(grad, both):
        og.call("aclnnForeachNonFiniteCheckAndUnscale", [grad], both, both)

    graph = og.optimize(og.trace(unscale, "float32[4]", "float32[1]"))
    apis = [call.api for call in og.launches(graph).calls]
    assert apis == ["aclnnInplaceCopy", "aclnnForeachNonFiniteCheckAndUnscale"]


def test_advice_on_random_programs_saves_what_it_says_and_exact_advice_keeps_every_bit():
    exact = 0
    for seed in range(100):
        program = random_program(seed, (*CALLS, *["aclnnCast x, d"] * 12))
        for advice in advise(program.graph.program):
            graphs = assert_holds(advice, program.graph), program.graph
            if advice.exact:
                runs = (program.run(og.compile(x, "numpy", optimize=False)) for x in graphs)
                program.assert_same(*runs)
                exact += 1
    assert exact > 10


@pytest.mark.parametrize("count", [4, 40])
def test_copies_in_a_list_go_unless_their_source_changes(count):
    def program(x):
        rows = [x[0, i].copy().copy() for i in range(count)]
        narrow = [x[0, i].astype("float16").astype("float32") for i in range(count)]
        y = x[1] * 2
        before = y[0].copy()
        y += 1
        return aclnn.cat([*rows, before, *narrow, y[0]], 0)

    x = np.random.default_rng(0).standard_normal((2, count, 3), np.float32)
    simplified = simplify(og.trace(program, x).program)
    apis = [node.attrs["api"] for node in simplified.nodes if node.op.name == "Call"]
    assert apis.count("aclnnInplaceCopy") == 1
    got = og.compile(lower_program(simplified), "numpy", optimize=False)(x)
    rounded = x[0].astype("float16").astype("float32")
    expected = np.concatenate([*x[0], x[1, 0] * 2, *rounded, x[1, 0] * 2 + 1])
    np.testing.assert_array_equal(got, expected)


def test_a_rewrite_may_reach_down_a_long_chain_of_calls():
    def program(x, y):
        wide = x.astype("float32")
        for _ in range(500):
            y = y * wide
        return y

    graph = og.trace(program, "float16[3]", "float32[3]")
    assert calls(simplify(graph.program)) == " ".join(["Mul"] * 500)
