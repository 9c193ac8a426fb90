"""Named sizes, origins, functions, control flow and opaque calls in imported models."""

import numpy as np
import onnx
import pytest

import opgraph as og
from tests.command_line import opgraph
from tests.onnx_import.models import assert_as_in_onnxruntime, parsed

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def apis(graph):
    return [node.attrs["api"] for node in graph.program.nodes if "api" in node.attrs]


def shapes(graph):
    return [str(value.spec.dense()) for value in graph.results]


def test_arithmetic_on_shapes_folds_into_sizes():
    model = parsed("""g (float[N,L,6] x) => (float[?,?,?] y)
        <int64[1] one = {1}, int64[1] two = {2}> {
        shape = Shape(x)
        batch = Shape<end = 1>(x)
        length = Gather(shape, one)
        doubled = Mul(length, two)
        rest = Constant<value_ints = [-1]>()
        wanted = Concat<axis = 0>(batch, doubled, rest)
        is_free = Equal(wanted, rest)
        fixed = Where(is_free, rest, wanted)
        y = Reshape(x, fixed)
    }""")
    graph = og.from_onnx(model)
    assert (shapes(graph), apis(graph), graph.conditions) == (["float32[N,2*L,3]"], [], ())
    assert_as_in_onnxruntime(model, {"x": normal(2, 3, 6)}, {"x": normal(1, 5, 6)})


@pytest.mark.parametrize(
    ("operator", "number", "rounding", "size"),
    [
        ("Mul", 0.5, "Floor", "N//2"),
        ("Div", 3, "Ceil", "(N+2)//3"),
        ("Mul", 1.5, "Identity", "N+N//2"),
        ("Mul", 2, "Floor", "2*N"),
    ],
)
def test_a_size_may_pass_through_floats(operator, number, rounding, size):
    model = parsed(f"""g (float[N] x) => (float[?] y) <float k = {{{number}}}> {{
        shape = Shape(x)
        real = Cast<to = 1>(shape)
        scaled = {operator}(real, k)
        rounded = {rounding}(scaled)
        whole = Cast<to = 7>(rounded)
        y = ConstantOfShape(whole)
    }}""")
    assert og.from_onnx(model).results[0].shape == og.spec(f"float32[{size}]").shape
    assert_as_in_onnxruntime(model, *[{"x": normal(n)} for n in range(1, 8)])


@pytest.mark.parametrize("number", [0.5, 2.0])
@pytest.mark.parametrize(
    "step",
    [
        "y = Floor(mixed)",
        "y = Mul(mixed, size)",
        "y = ReduceProd(mixed)",
        "truths = Cast<to = 9>(mixed)  y = Cast<to = 1>(truths)",
        "scaled = Mul(mixed, k)  y = Ceil(scaled)",
    ],
)
def test_a_vector_may_hold_both_sizes_and_fractions(step, number):
    model = parsed(f"""g (float[N] x) => (float[?] y) <float[1] k = {{{number}}}> {{
        shape = Shape(x)
        size = Cast<to = 1>(shape)
        mixed = Concat<axis = 0>(size, k)
        {step}
    }}""")
    assert_as_in_onnxruntime(model, {"x": normal(3)})


def test_declared_sizes_become_names():
    model = parsed("g (float[a,b,c,d,e,f] x, float[a,b] y) => (float[?,?] z) { z = Neg(y) }")
    texts = "batch size", "N", "2*N + 1", "past + new", "", "batch_size"
    for dim, text in zip(model.graph.input[0].type.tensor_type.shape.dim, texts, strict=True):
        dim.dim_param = text
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "batch size"
    model.graph.input[1].type.tensor_type.shape.dim[1].dim_value = -1
    assert [str(x.spec) for x in og.from_onnx(model).inputs] == [
        "float32[batch_size_,N,2*N+1,past_new,x_4,batch_size]",
        "float32[batch_size_,y_1]",
    ]


def test_examples_replace_the_declared_shapes():
    model = parsed("g (float[N,3] x, float[N,1] y) => (float[N,3] z) { z = Add(x, y) }")
    assert shapes(og.from_onnx(model, "float32[5,3]")) == ["float32[5,3]"]
    assert shapes(og.from_onnx(model, y=normal(2, 1))) == ["float32[2,3]"]
    with pytest.raises(og.OpgraphError, match=r"'x': it is given as int8\[5,3\]; expected float32"):
        og.from_onnx(model, "int8[5,3]")
    with pytest.raises(og.OpgraphError, match=r"the model's inputs are \(x, y\)"):
        og.from_onnx(model, w="float32[1]")


def test_what_the_import_assumes_is_checked():
    model = parsed("g (float[N] x, float[M] y) => (float[?] z) { z = Add(x, y) }")
    assert_as_in_onnxruntime(model, {"x": normal(3), "y": normal(3)})
    with pytest.raises(og.OpgraphError, match="was made for"):
        og.compile(og.from_onnx(model), "numpy")(normal(3), normal(4))


def test_an_exports_checks_come_back_as_conditions():
    graph = og.from_onnx(og.to_onnx(og.trace(lambda x: -x[:8], "float32[N]")))
    assert graph.conditions == ("N >= 8",)


def test_node_names_are_origins(tmp_path):
    model = parsed("""g (float16[8] x) => (float[8] y) {
        ["/block.0/widen"] wide = Cast<to = 1>(x)
        y = Softsign(wide)
    }""")
    origins = [node.origin for node in og.from_onnx(model).program.nodes]
    assert {(x.module, x.decomposed) for x in origins} == {
        ("/block.0/widen", ""),
        ("Softsign_1", "Softsign"),
    }
    onnx.save(model, tmp_path / "m.onnx")
    assert "/block.0/widen" in opgraph(f"report {tmp_path}/m.onnx --by line").out
    assert "/block.*/widen" in opgraph(f"report {tmp_path}/m.onnx --by module").out


def test_initializers_are_weights_even_if_they_are_inputs():
    model = parsed("""g (float[2] w, float[2] x) => (float[2] y, float[2] z) <float[2] w = {1, 2}> {
        y = Mul(x, w)
        z = Neg(y)
    }""")
    y, z = og.compile(og.from_onnx(model), "numpy")(np.float32([3, 4]))
    assert (y.tolist(), z.tolist()) == ([3, 8], [-3, -8])


def test_nodes_may_be_out_of_order():
    model = parsed("g (float[2] x) => (float[2] y) { y = Neg(t)  t = Exp(x) }")
    assert_as_in_onnxruntime(model, {"x": normal(2)})


def test_a_models_own_functions_are_expanded():
    model = parsed("""g (float[N] x) => (float[N] y) { t = my.Leak<slope = 0.5>(x)  y = my.Leak(t) }
        <domain: "my", opset_import: ["": 18]>
        Leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }""")
    assert og.compile(og.from_onnx(model), "numpy")(np.float32([-8, 8])).tolist() == [-1, 8]


@pytest.mark.parametrize("opset", [23, 24])
def test_attention_takes_named_sizes(opset):
    model = parsed(
        """g (float[B,4,L,8] q, float[B,2,L,8] k) => (float[B,4,L,8] y) {
            y = Attention<is_causal = 1>(q, k, k)
        }""",
        opset,
    )
    calls = [{"q": normal(b, 4, n, 8), "k": normal(b, 2, n, 8)} for b, n in ((1, 1), (2, 5))]
    assert shapes(og.from_onnx(model)) == ["float32[B,4,L,8]"]
    assert_as_in_onnxruntime(model, *calls)


def test_the_data_may_pick_a_branch():
    model = parsed("""g (bool c, float[N] x) => (float[N] y) {
        y = If(c) <then_branch = a () => (float[N] t) { t = Neg(x) },
                   else_branch = b () => (float[N] e) { e = Exp(x) }>
    }""")
    assert_as_in_onnxruntime(model, *[{"c": np.array(c), "x": normal(3)} for c in (True, False)])


def test_a_size_picks_the_branch_of_large_sizes():
    model = parsed("""g (float[N] x) => (float[?] y) <int64[1] one = {1}> {
        n = Shape(x)
        c = Equal(n, one)
        y = If(c) <then_branch = a () => (float[?] t) { t = Concat<axis = 0>(x, x) },
                   else_branch = b () => (float[?] e) { e = Neg(x) }>
    }""")
    assert_as_in_onnxruntime(model, {"x": normal(3)})
    with pytest.raises(og.OpgraphError, match="was made for"):
        og.compile(og.from_onnx(model), "numpy")(normal(1))


def test_sequences_of_a_fixed_length_are_followed():
    model = parsed("""g (float[N,5] x) => (float[N,?] y) <int64 two = {2}, int64 last = {-1}> {
        parts = SplitToSequence<axis = 1>(x, two)
        tail = SequenceAt(parts, last)
        rest = SequenceErase(parts)
        turned = SequenceInsert(rest, tail, last)
        y = ConcatFromSequence<axis = 1>(turned)
    }""")
    assert_as_in_onnxruntime(model, {"x": normal(2, 5)})


def test_a_loops_steps_share_its_weights():
    model = parsed("""g (float[2] x) => (float[2] y) <int64 n = {5}> {
        y = Loop(n, , x) <body = b (int64 i, bool c, float[2] s) => (bool k, float[2] t) {
            k = Identity(c)
            w = Constant<value = float[2] {2, 3}>()
            t = Mul(s, w)
        }>
    }""")
    graph = og.from_onnx(model)
    assert len(graph.weights) == 1
    assert og.compile(graph, "numpy")(np.float32([1, 1])).tolist() == [2**5, 3**5]


def test_a_float64_log_sum_exp_takes_values_that_float32_cannot_hold():
    model = parsed(
        "g (double[N,2] x) => (double[N,1] y) { y = ReduceLogSumExp<axes = [1]>(x) }", 13
    )
    x = np.float64([[1e12 + 1, 1e12], [1e300, 0], [-1e300, -1e300], [-np.inf] * 2, [np.inf, 0]])
    found = og.compile(og.from_onnx(model), "numpy")(x)
    np.testing.assert_allclose(found[:, 0], np.logaddexp(*x.T), rtol=1e-15)


def test_the_data_may_set_a_range():
    model = parsed("g (int64 a, int64 b, int64 c) => (int64[?] y) { y = Range(a, b, c) }")
    bounds = (-3, 4, 2), (5, -1, -4), (3, 1, 1)
    assert_as_in_onnxruntime(
        model, *[dict(zip("abc", map(np.array, x), strict=True)) for x in bounds]
    )


UNMAPPED = """g (float[N,2,2] x, int64 n) => (float[N] y, float[N,2,2] z, float[?] w) {
    ["determinant"] d = Det(x)
    y = Neg(d)
    z = Loop(n, , x) <body = b (int64 i, bool c, float[N,2,2] s) => (bool k, float[N,2,2] t) {
        k = Identity(c)
        t = Add(s, x)
    }>
    w = my.Filter(y)
}"""


def test_what_cannot_be_mapped_is_opaque(tmp_path):
    graph = og.from_onnx(parsed(UNMAPPED))
    assert shapes(graph) == ["float32[N]", "float32[N,2,2]", "float32[count0]"]
    assert apis(graph) == ["aclnnNeg"]
    with pytest.raises(og.OpgraphError, match=r"(?s)Det: .*in determinant.*Loop: .*my::Filter"):
        og.compile(graph)
    assert str(og.parse(str(graph))) == str(graph)
    onnx.save(parsed(UNMAPPED), tmp_path / "m.onnx")
    for command in "report", "launches", "show", f"explore -o {tmp_path}/m.html":
        assert opgraph(f"{command} {tmp_path}/m.onnx").code == 0


def test_an_opaque_result_needs_a_type():
    model = parsed("g (float[2] x) => (float[2] y) { t = my.Op(x)  y = Neg(t) }")
    with pytest.raises(og.OpgraphError, match=r"my::Op cannot be mapped.*'t'.*does not declare"):
        og.from_onnx(model)


def test_random_operators_are_opaque():
    model = parsed("g (float[2] x) => (float[2] y) { y = Bernoulli(x) }")
    assert [x.attrs["name"] for x in og.from_onnx(model).opaque_calls] == ["Bernoulli"]


def test_commands_take_a_file(tmp_path):
    model = parsed('g (float[N,3] "in.0") => (float[N,3] "out:0") { "out:0" = Relu("in.0") }')
    onnx.save(model, path := tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", np.float32([[-1, 0, 2]]))
    assert opgraph(f"run {path} {tmp_path}/x.npy").out == "float32[1,3]\n[[0. 0. 2.]]\n"
    assert "aclnnRelu" in opgraph(f"launches {path} float32[4,3]").out
    assert "(in.0) -> (out:0)" in opgraph(f"export {path} -o {tmp_path}/e.onnx").out
    assert opgraph(f"verify {path} float32[2,3] --backend cpu").code == 0
    assert og.explore(path, path=tmp_path / "m.html").exists()
