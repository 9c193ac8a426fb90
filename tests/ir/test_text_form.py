import pickle
import random
import re
from pathlib import Path

import numpy as np
import pytest

import opgraph as og
from opgraph import aclnn
from tests.apis.harness import all_records

SAMPLE = (Path(__file__).parents[1] / "samples" / "version1.opgraph").read_text("utf-8")


@pytest.mark.parametrize("api", all_records())
def test_every_lowering_survives_a_round_trip(api):
    record = all_records()[api]
    for inputs, _ in list(record.calls(record.tested_dtypes()[0]))[:3]:
        graph = og.lower(api, *inputs)
        for text in str(graph), str(og.optimize(graph)):
            assert str(og.parse(text)) == text


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize(
    "text",
    [SAMPLE, SAMPLE.replace("\n", "\r\n"), SAMPLE.replace("\n", "  \r"), "\ufeff" + SAMPLE],
    ids=["plain", "crlf", "cr", "bom"],
)
def test_a_version_1_file_opens_and_runs(text, backend):
    x = np.array([[1, 2, 3], [4, 5, 6]], np.float16)
    y = np.array([2, 1, 7], np.float32)
    loss, products = og.compile(og.parse(text), backend)(x, y)
    assert x.tolist() == [[1, 2, 3], [1, 1, 0]]
    assert products.tolist() == [[1, 2, 6], [1, 1, 0]]
    assert loss == (1 + 1 + 1) + (1 + 0 + 7)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("version = 1", "version = 4", "line 1: this opgraph reads format versions 1 to 3"),
        ("version = 1", "", "line 2: a graph begins with"),
        ("Greater(", "Grater(", "Grater is neither"),
        ("Greater(", "Greater(nobody, ", "nobody is not defined"),
        ("Greater(", "Greater(x, ", "Greater: has 3 operands"),
        ("Greater(", "Greater(open('f', 'w'), ", "cannot read open"),
        ("starts=(1, 0)", "starts=(1, 1)", "leave axis 1"),
        ("starts=(1, 0)", "starts=(0, 0), starts=(1, 0)", "given twice"),
        ("Output(", "Argument('x', x, view=spec('int8[2]'))\nOutput(", "Argument takes no view="),
        ("Output(", "Kernel(v2, v1)\nOutput(", "to a later one"),
        ("Output(", "Kernel(v1, v2)\nKernel(v2, v3)\nOutput(", "after the one before it"),
        ("Output(", "Require(3)\nOutput(", "wrong arguments"),
        ("Output(", "Result(", "or one of Argument"),
        ("Output(", "# Output(", "without an Output line"),
        ("Greater(", "Greater(" + "(" * 150 + "-" * 9000, r"line \d+: "),
    ],
    ids=lambda given: given[:20],
)
def test_a_bad_file_gives_its_line_and_cause(old, new, cause):
    with pytest.raises(og.OpgraphError, match=cause):
        og.parse(SAMPLE.replace(old, new))


def mutations(count, seed=0):
    tokens = re.findall(r"\w+|\W", re.sub(r" *#.*", "", SAMPLE))
    words = [i for i, token in enumerate(tokens) if token.isalnum()]
    extras = ["None", "-1", "1.5", "'x'", "()", "[]", "{}", "...", "9" * 30, "True", "dim('Q')"]
    chance = random.Random(seed)
    for _ in range(count):
        changed = tokens.copy()
        if chance.random() < 0.8:
            other = chance.choice([chance.choice(extras), tokens[chance.choice(words)]])
            changed[chance.choice(words)] = other
        else:
            changed[chance.randrange(len(tokens))] = chance.choice(tokens)
        yield "".join(changed)


def test_a_damaged_file_is_refused_by_line_or_runs():
    refused = 0
    for text in mutations(600):
        try:
            graph = og.parse(text)
        except og.OpgraphError as error:
            assert re.match(r"line \d+: ", str(error))
            refused += 1
            continue
        assert str(og.parse(str(graph))) == str(graph)
        og.compile(graph, "numpy")
    assert 400 < refused < 600


def test_odd_names_stay_text():
    names = ["中文", 'a"b<c>', "v0", "class", "float32", "x\ny"]
    tensors = dict.fromkeys(names, og.spec("int8[2]"))
    graph = og.trace(lambda **given: [aclnn.cast(x, "int32") for x in given.values()], **tensors)
    assert [argument.name for argument in og.parse(str(graph)).arguments] == names


def test_a_long_graph_pickles_with_its_weights():
    weight = np.array([1.0, 2.0], np.float32)

    def program(x):
        for _ in range(400):
            x = aclnn.add(x, weight)
        return x

    graph = pickle.loads(pickle.dumps(og.trace(program, weight.copy())))
    assert og.compile(graph, "numpy")(weight).tolist() == [401, 802]


@pytest.mark.parametrize("file", ["/lib/site-packages/nn/a.py", r"C:\Lib\site-packages\nn\a.py"])
def test_an_installed_file_is_shortened_whichever_system_saved_the_graph(file):
    text = f"version = 3\nx = Input('int8[]')\ny = Neg(x) @ Source({file!r}, 7)\nOutput(y)"
    assert og.parse(text).nodes[0].origin.source == f"{file[-7:]}:7"
