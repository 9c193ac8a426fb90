import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import opgraph as og
from opgraph.files import replacing
from tests.command_line import opgraph

X = np.array([[1, 5, 3], [4, 2, 6]], np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    Path("program.py").write_text(
        "from opgraph import aclnn\n"
        "def scaled(x, factor=1):\n"
        "    return aclnn.cumprod(x, -1) * factor\n"
        "def broken(x):\n"
        "    return aclnn.cumprod(x, 7)\n"
    )


@pytest.mark.parametrize(
    ("search", "found"),
    [
        ("cumprod", "aclnnInplaceCumprod"),
        ("distance", "aclnnCdist"),
        ("torch.gt", "aclnnGtTensor"),
        ("nn.Conv2d", "aclnnConvolution"),
        ("F.linear", "aclnnAddmm"),
    ],
)
def test_list(search, found):
    listed = opgraph(f"list {search}").out
    assert found in listed and "aclnnL1Loss" not in listed


def test_show_picks_an_example_in_which_every_step_does_something():
    graph = og.parse(opgraph("show aclnnGtTensor --format text").out)
    assert len(graph.nodes) == 7 and not any(value.spec.is_contiguous for value in graph.inputs)
    table = opgraph("show aclnnGtTensor").out
    assert "Greater" in table and "\x1b" not in table


def test_every_api_has_an_example():
    assert [api for api in og.apis() if opgraph(f"show {api} --format text").code] == []


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("gt_tensor float16[2,3] 'FP32 [3]'", 0),
        ("gt_tensor x.npy other=null", 161001),
        ("gt_tensor x.npy x.npy null", 161001),
        ("cumprod 'int8[4,3]{strides=[6,2], storage=24}' int32:-1 null int8[4,3]", 0),
        ("cumprod int8[] dim=int16:0", 161002),
        ("l1loss x.npy x.npy none", 0),
        ("cdist x.npy x.npy inf", 0),
        ("cdist x.npy x.npy 2 2 float32[3,3]", 561103),
        ("amax x.npy [0,-1] keepDim=true", 0),
    ],
)
def test_check(line, status):
    outcome = opgraph(f"check {line}")
    assert outcome.out.startswith(f"status {status}:") and "910B" in outcome.out
    assert outcome.code == (status != 0)


@pytest.mark.parametrize(
    "saved", [X, np.asfortranarray(X), X.astype(">f4"), X.astype(ml_dtypes.bfloat16)]
)
@pytest.mark.parametrize("out", ["-o 'my out.npy'", "'out=my out.npy'"])
def test_run_reads_files_as_they_are_saved(saved, out):
    np.save("in.npy", saved)
    assert opgraph(f"run cumprod in.npy -1 float32 {out}").code == 0
    assert np.load("my out.npy").tolist() == [[1, 5, 15], [4, 8, 48]]


def test_run_takes_programs_and_graph_files():
    Path("graph.txt").write_text(opgraph("show program.py:scaled 'f32[N,3]' 2 --format text").out)
    for target in "program.py:scaled x.npy factor=2", "graph.txt x.npy":
        assert opgraph(f"run {target} -o y.npy").code == 0
        assert np.load("y.npy").tolist() == [[2, 10, 30], [8, 16, 96]]
        os.remove("y.npy")


def test_an_input_is_replaced_only_when_asked():
    assert "[ 4.  8. 48.]" in opgraph("run inplace_cumprod x.npy 1").out
    for line in (
        "inplace_cumprod x.npy 1 -o ./x.npy",
        "cumprod x.npy 1 out=x.npy",
        "cat x.npy+x.npy out=./x.npy",
    ):
        assert "add --force" in opgraph(f"run {line}").err
    assert np.array_equal(np.load("x.npy"), X)
    assert opgraph("run inplace_cumprod x.npy 1 -o x.npy --force").code == 0
    assert np.array_equal(np.load("x.npy"), X.cumprod(1))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("show aclnnGtTensr", "did you mean aclnnGtTensor"),
        ("show gt_tensor f32[2]", r"aclnnGtTensor(aclTensor self, aclTensor other, aclTensor out)"),
        ("show gt_tensor f32[2] f32[2] f32[2] f32[2]", "too many"),
        ("show gt_tensor f32[2] f32[3]", "other has shape [3]"),
        ("show missing.txt", "missing.txt"),
        ("show program.py:absent", "defines no 'absent'"),
        ("show program.py:broken x.npy", "program.py:5: aclnnCumprod: dim is 7"),
        ("run neg missing.npy", "missing.npy"),
        ("run neg pickled.npy", "pickled objects"),
        ("run neg cut.npy", "cannot read cut.npy"),
        ("run neg f32[N]", "needs sizes"),
        ("run neg x.npy --backend gpu", "unknown back end"),
        ("run neg x.npy -o nowhere/y.npy", f"cannot write nowhere{os.sep}y.npy"),
        ("run aminmax_all x.npy -o low.npy -o nowhere/high.npy", "cannot write"),
        ("run aminmax_all x.npy -o low.npy", "there are 2 outputs"),
    ],
)
def test_bad_input_gives_its_cause_and_leaves_no_file(line, cause):
    np.save("pickled.npy", np.array([{}]), allow_pickle=True)
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-4])
    before = set(os.listdir()) - {"__pycache__"}
    outcome = opgraph(line)
    assert outcome.code == 1 and cause in outcome.err and "Traceback" not in outcome.err
    assert set(os.listdir()) - {"__pycache__"} == before


def test_an_interrupted_write_keeps_the_old_file():
    with pytest.raises(KeyboardInterrupt), replacing("x.npy") as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert np.array_equal(np.load("x.npy"), X) and sorted(os.listdir()) == ["program.py", "x.npy"]


def test_an_earlier_output_is_replaced():
    for api, expected in ("neg", -X), ("abs", X):
        assert opgraph(f"run {api} x.npy out=y.npy").code == 0
        assert np.array_equal(np.load("y.npy"), expected)


def test_a_later_output_is_not_saved_under_an_earlier_ones_name():
    refused = opgraph("run aclnnSort x.npy indicesOut=indices.npy -o values.npy")
    assert "valuesOut" in refused.err and not Path("indices.npy").exists()


@pytest.mark.parametrize("scalar", ["int8:300", "uint8:-1", "int32:0.5", "float32:1j", "bool:2"])
def test_a_typed_scalar_must_fit_its_type(scalar):
    assert "does not fit" in opgraph(f"run aclnnMuls x.npy {scalar}").err


def test_an_argument_may_be_longer_than_a_file_name():
    assert "float32[80,3]" in opgraph(f"run aclnnCat tensors={'+'.join(['float32[2,3]'] * 40)}").out


def test_a_failed_write_names_the_users_file():
    assert f"cannot write x.npy{os.sep}y.npy" in opgraph("run aclnnAbs x.npy -o x.npy/y.npy").err


def test_random_values_are_valid_weights_for_a_multinomial():
    for line in "run aclnnMultinomial", "export aclnnMultinomial --verify":
        assert opgraph(line).code == 0
    graph = og.lower("Multinomial", "float32[4,64]", 2, True, 0)
    assert og.verify(graph, og.optimize(graph)) is None
