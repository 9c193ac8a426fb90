"""Damaged models, and external data that is missing or in the wrong place."""

import contextlib
import random

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import opgraph as og
from tests.command_line import opgraph
from tests.onnx_import.models import parsed

WEIGHT = np.arange(2048, dtype=np.float32)
LAYERS = """g (float[N,2,5,5] x) => (float[N,?] y, int64[N,1] z)
    <float[2,2,1,1] w = {1, 2, 3, 4}, int64[2] s = {0, -1}, int64[1] k = {1}> {
    c = Conv<strides = [2, 1], pads = [1, 0, 1, 0]>(x, w)
    p = MaxPool<kernel_shape = [2, 2]>(c)
    r = Reshape(p, s)
    y = Softsign(r)
    v, z = TopK(y, k)
}"""


def with_external_weight(path, location="weights.bin", **place):
    """Saves a model, and its weight in weights.bin, which the model may not point to."""
    model = parsed("g (float[2048] x) => (float[2048] y) { t = Identity(x)  y = Add(t, w) }")
    tensor = numpy_helper.from_array(WEIGHT, "w")
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": location, **place}.items():
        tensor.external_data.add(key=key, value=str(value))
    model.graph.initializer.append(tensor)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())
    (path.parent / "weights.bin").write_bytes(WEIGHT.tobytes())
    return path


def test_external_data_is_read_beside_the_model(tmp_path):
    path = with_external_weight(tmp_path / "m.onnx")
    assert (og.compile(og.from_onnx(path), "numpy")(WEIGHT) == 2 * WEIGHT).all()
    with pytest.raises(og.OpgraphError, match="'w' is in an external file; pass the model's path"):
        og.from_onnx(onnx.load(path, load_external_data=False))


def test_a_model_and_its_data_may_be_links_into_one_folder(tmp_path):
    """As in Hugging Face's cache."""
    model = with_external_weight(tmp_path / "blobs" / "0a")
    data = (model.parent / "weights.bin").rename(model.parent / "0b")
    (tmp_path / "m.onnx").symlink_to(model)
    (tmp_path / "weights.bin").symlink_to(data)
    assert (og.compile(og.from_onnx(tmp_path / "m.onnx"), "numpy")(WEIGHT) == 2 * WEIGHT).all()
    (tmp_path / "other").mkdir()
    data.symlink_to(data.rename(tmp_path / "other" / "0b"))
    with pytest.raises(og.OpgraphError, match="cannot read the external data of 'w'"):
        og.from_onnx(tmp_path / "m.onnx")


def test_a_name_in_another_encoding_is_refused():
    saved = parsed("g (float[2] ZZZZ) => (float[2] y) { y = Neg(ZZZZ) }").SerializeToString()
    model = onnx.ModelProto.FromString(saved.replace(b"ZZZZ", "输入".encode("gbk")))
    with pytest.raises(og.OpgraphError, match="is not UTF-8"):
        og.from_onnx(model)


@pytest.mark.parametrize(
    "location",
    ["missing.bin", "../outside.bin", "{}/outside.bin", "link.bin", "up/outside.bin", ""],
)
def test_external_data_must_be_inside_the_folder(tmp_path, location):
    path = with_external_weight(tmp_path / "model" / "m.onnx", location.format(tmp_path))
    (tmp_path / "outside.bin").write_bytes(WEIGHT.tobytes())
    (path.parent / "link.bin").symlink_to(tmp_path / "outside.bin")
    (path.parent / "up").symlink_to(tmp_path)
    with pytest.raises(og.OpgraphError, match="cannot read the external data of 'w'"):
        og.from_onnx(path)


@pytest.mark.parametrize(
    "place", [{"offset": 4}, {"length": 2**40}, {"offset": -1}, {"length": "x"}]
)
def test_external_data_must_be_whole(tmp_path, place):
    with pytest.raises(og.OpgraphError, match="'w'"):
        og.from_onnx(with_external_weight(tmp_path / "m.onnx", **place))


def test_no_command_overwrites_external_data(tmp_path):
    path = with_external_weight(tmp_path / "m.onnx", "new.onnx.data")
    data = (tmp_path / "weights.bin").rename(tmp_path / "new.onnx.data")
    for command in "opt", "export --external-data":
        assert "is also an input" in opgraph(f"{command} {path} -o {tmp_path}/new.onnx").err
    assert data.read_bytes() == WEIGHT.tobytes()


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs", LAYERS.encode(), None])
def test_another_file_is_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    outcome = opgraph(f"show {tmp_path}/m.onnx")
    assert outcome.code == 1
    assert "m.onnx" in outcome.err


@pytest.mark.parametrize(
    ("text", "opset", "message"),
    [
        ("(float[2] x) => (float[2] y) { y = Neg(t) }", 18, "'t' is read, but no input"),
        ("(float[2] x) => (float[2] y) { y = Neg(t)  t = Neg(y) }", 18, "depends on itself"),
        ("(float[2] x) => (float[2] y) { y = Neg(x)  y = Abs(x) }", 18, "already defined"),
        ("(float[2] x, int8[2] t) => (float[2] y) { y = Add(x, t) }", 18, "Add node 'Add_0'"),
        ("(float[2] x, float[3] t) => (float[2] y) { y = Add(x, t) }", 18, "Add node 'Add_0'"),
        ("(float[2] x) => (float[2] y) { y = Concat(x, x) }", 18, "'axis' is missing"),
        ("(string[2] x) => (string[2] y) { y = Identity(x) }", 18, "'x': .* no dtype string"),
        ("(float[] x) => (float[] y) { y = Neg(x) }", 18, "'x': it has no declared rank"),
        ("(float[2] x) => (float[2] y) { y = Add(x, x) }", 6, "opset 6; expected 7 to 29"),
        ("(float[2] x) => (float[2] y) { y = Neg(x) }", 30, "opset 30; expected 7 to 29"),
        (
            """(float[2] x) => (float[2] y) { y = my.F(x) }
            <domain: "my", opset_import: ["my": 1]> F (a) => (b) { b = my.F(a) }""",
            18,
            "nest deeper than the limit of 32",
        ),
    ],
)
def test_an_invalid_model_is_refused(text, opset, message):
    with pytest.raises(og.OpgraphError, match=message):
        og.from_onnx(parsed(f"g {text}", opset))


def test_damage_raises_only_opgraphs_errors(tmp_path):
    whole, path, draws = parsed(LAYERS).SerializeToString(), tmp_path / "m.onnx", random.Random(0)
    for length in range(0, len(whole) - 20, 7):
        path.write_bytes(whole[:length])
        with pytest.raises(og.OpgraphError):
            og.from_onnx(path)
    for _ in range(400):
        damaged = bytearray(whole)
        damaged[draws.randrange(len(whole))] = draws.choice([0, 1, 2, 7, 127, 255])
        path.write_bytes(damaged)
        with contextlib.suppress(og.OpgraphError):
            og.from_onnx(path)
