"""Files that earlier releases wrote give the values that those computed."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import opgraph as og
from opgraph.ascend import simplify
from opgraph.ir.structure import leaves
from opgraph.lowering.program import lower_program
from tests.arrays import assert_same_bits

FOLDER = Path(__file__).parents[1] / "samples" / "version1"
VALUES = pickle.loads((FOLDER / "values.pickle").read_bytes())


def load(name):
    content = (FOLDER / name).read_bytes()
    assert b"version = 1\n" in content
    loaded = pickle.loads(content) if name.endswith(".pickle") else og.parse(content.decode())
    return getattr(loaded, "graph", loaded)


def assert_as_released(name, function):
    arguments, expected = VALUES[name]
    given = [x.copy() for x in arguments]
    for actual, wanted in zip([*leaves(function(*given)), *given], expected, strict=True):
        assert_same_bits(actual, wanted)


@pytest.mark.parametrize("name", VALUES)
def test_both_levels_keep_their_values(name):
    graph = load(name)
    saved_again = pickle.loads(pickle.dumps(graph))
    forms = [graph, og.optimize(graph), saved_again]
    if graph.program:
        forms += [lower_program(graph.program), lower_program(saved_again.program)]
        forms += [og.optimize(forms[-1])]
    if graph.program and not graph.names:
        forms += [lower_program(simplify(graph.program))]
    for form in forms:
        assert_as_released(name, og.compile(form, "numpy", optimize=False))


@pytest.mark.parametrize(
    "name", [x for x in VALUES if x.startswith(("prod", "quot", "named", "sums"))]
)
def test_exact_arithmetic_keeps_its_values_on_cpu(name):
    assert_as_released(name, og.compile(load(name)))


def test_a_pickled_compiled_function_runs():
    name = "products_compiled.pickle"
    assert_as_released(name, pickle.loads((FOLDER / name).read_bytes()))


def test_only_the_optimized_samples_count_as_optimized():
    marks = ("fused", "compiled", "quotients", "own_policy")
    for name in VALUES:
        assert load(name).is_optimized == any(mark in name for mark in marks), name


def test_fused_groups_conditions_and_origins_survive():
    name = "views_own_policy.opgraph"
    assert len(og.compile(load(name)).graph.kernels) == (FOLDER / name).read_text().count("Kernel(")
    assert "rows <= 16" in load("torch_model.pickle").conditions
    graph = load("gelu.opgraph")
    names = {"aclnnCast", "aclnnGeluV2", "aclnnGeluBackwardV2"}
    assert {call.api for call in og.launches(graph).calls} == names
    assert {node.origin.api for node in graph.nodes} - {None} == names


def test_the_same_calls_in_version_2_have_cann_s_values():
    text = (FOLDER / "gelu.opgraph").read_text().replace("version = 1", "version = 2")
    (x, grad), (exact, *_, approximate, _, _) = VALUES["gelu.opgraph"]
    result = og.compile(og.parse(text), "numpy")(x, grad)[0]
    assert_same_bits(result, approximate)
    assert (result != exact).any()


def test_fake_quantization_of_version_2_still_divides():
    scales, zeros = np.float32([[0.1], [0.7]]), np.int32([[1], [-2]])
    x = (np.arange(-40, 40, dtype=np.float32) + 0.5) * scales
    half = x.astype(np.float16)
    assert (np.rint(x / scales) != np.rint(x * (1 / scales))).any()

    def divided(x, scale, zero):
        level = np.rint(x.astype(np.float32) / scale) + zero.astype(np.float32)
        steps = level.clip(-100, 100) - zero.astype(np.float32)
        return (steps * scale).astype(x.dtype), abs(level) <= 100

    expected = *divided(half, scales[0], zeros[0]), *divided(x, scales, zeros)
    graph = og.parse((FOLDER.with_name("version2") / "fake_quant.opgraph").read_text())
    for form in graph, lower_program(graph.program), og.parse(str(graph)):
        for backend in "numpy", "cpu":
            found = og.compile(form, backend)(x, half, scales[:, 0], zeros[:, 0])
            for actual, wanted in zip(found, expected, strict=True):
                assert_same_bits(actual, wanted)


def of_version_3(name):
    """The graph, which must print as the release wrote it."""
    text = (FOLDER.with_name("version3") / f"{name}.opgraph").read_text("utf-8")
    graph = og.parse(text)
    assert str(graph).splitlines()[1:] == text.splitlines()[1:]
    return graph


def test_version_3_keeps_every_kind_of_line():
    positives = og.compile(of_version_3("positives"), "numpy")
    assert positives(np.float32([9, 9, 1, -2, 3]))["doubled"].tolist() == [2, 6]
    storage = np.float32([1, 2, 4, 8])
    og.compile(of_version_3("shifted"), "numpy")(storage[1:], storage[:3])
    assert storage.tolist() == [1, 3, 6, 12]
    recorded = og.compile(of_version_3("recorded"), "numpy")
    assert recorded(np.float32([3, 2, 1, 0])).tolist() == [54, 36, 18, 0]
    assert len(of_version_3("opaque").opaque_calls) == 1
