"""What `opgraph explore` and `og.explore` take, refuse and put in the file."""

import json
import re
from pathlib import Path

import pytest
import torch

import opgraph as og
from opgraph import aclnn
from tests.command_line import opgraph
from tests.explorer.samples import step_graph
from tests.profiles.writing import kernel, write_table

PROGRAM = "from opgraph import aclnn\n\ndef f(x):\n    return aclnn.sin(x)  # a remark of mine\n"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def page_text():
    return Path("plan.html").read_text("utf-8")


def page_data():
    return json.loads(re.search(r'type="application/json">(.*)</script>', page_text())[1])


def test_an_edited_file_is_quoted_as_it_now_stands():
    for remark in ("a first remark", "a second, longer remark"):
        Path("edited.py").write_text(PROGRAM.replace("a remark of mine", remark))
        opgraph("explore edited.py:f float32[4]")
        assert page_data()["calls"][0]["quote"].endswith(remark)


def test_only_a_traced_program_is_quoted():
    Path("program.py").write_text(PROGRAM)
    assert opgraph("explore program.py:f float32[4]").out == "Wrote plan.html\n"
    assert "a remark of mine" in page_text()
    opgraph("explore program.py:f float32[4] --no-source")
    assert "a remark of mine" not in page_text()
    opgraph("opt program.py:f float32[4] -o f.opgraph")
    for write in (lambda: opgraph("explore f.opgraph"), lambda: og.explore("f.opgraph")):
        Path("plan.html").unlink()
        write()
        assert "a remark of mine" not in page_text()
        assert page_data()["calls"][0]["line"] == 4


def test_a_call_on_the_command_line_has_no_source_line():
    opgraph("explore gt_tensor --passes noops")
    assert [call["file"] for call in page_data()["calls"]] == [""]
    assert [step["name"] for step in page_data()["steps"]] == ["documented", "noops"]
    assert "Permission is hereby granted" in page_text()  # the layout library's licence


def test_named_sizes_stay_in_the_drawing_and_take_numbers_in_the_figures():
    opgraph("explore sin float32[N] --size N=1000")
    data = page_data()
    assert [kind["full"] for kind in data["types"]] == ["float32[N]"]
    assert [cost["bytes_moved"] for cost in data["costs"]] == [8000] * 3
    assert "N = 1000" in data["assumptions"]


def test_an_input_is_not_replaced():
    Path("f.opgraph").write_text(text := str(step_graph()))
    assert "is also an input" in opgraph("explore f.opgraph -o f.opgraph").err
    assert Path("f.opgraph").read_text() == text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((3,), "not a int"),
        ((step_graph(), "page.html"), r"path=\.\.\."),
        (("gt_tenser",), "gt_tens"),
    ],
)
def test_a_bad_target_writes_nothing(arguments, message):
    with pytest.raises(og.OpgraphError, match=message):
        og.explore(*arguments)
    assert not list(Path().iterdir())


def test_layers_share_their_code():
    def code_of(count):
        def layers(x):
            for _ in range(count):
                x = aclnn.matmul(aclnn.tanh(x), x)
            return x

        og.explore(layers, og.spec("float32[8,8]"))
        return page_data()["fused"]

    few, many = code_of(3), code_of(6)
    assert len([group for group in many["groups"] if group["code"]]) >= 6
    assert many["texts"] == few["texts"]


def test_a_profile_gives_measured_times_and_is_not_replaced():
    write_table([kernel("Sin", "Sin", us) for us in (10.0, 30.0)])
    opgraph("explore sin float32[4,8] --profile kernel_details.csv")
    assert [launch["time"] for launch in page_data()["launches"]] == [20.0]
    assert "2 runs" in page_data()["profile"]
    assert "is also an input" in opgraph("explore sin --profile . -o kernel_details.csv").err


@pytest.mark.parametrize(
    ("profile", "message"),
    [("kernel_details.csv", "not a profile of this program"), ("absent.csv", "cannot read")],
)
def test_a_wrong_profile_writes_nothing(profile, message):
    write_table([kernel("Cos", "Cos")])
    with pytest.raises(og.OpgraphError, match=message):
        og.explore("aclnnSin", "float32[4,8]", profile=profile)
    assert not Path("plan.html").exists()


def test_a_recorded_step_has_its_operators_and_each_kernel_a_call():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GELU())
    og.explore(og.record(lambda x: model(x).sum().backward(), torch.zeros(2, 4)))
    data = page_data()
    assert {"aten::gelu", "aten::gelu_backward"} <= {call["operator"] for call in data["calls"]}
    assert all(data["calls"][launch["call"]]["node"] is not None for launch in data["launches"])
