"""The stand-in comes and goes without a trace, and never hides a real torch_npu."""

import importlib.util
import subprocess
import sys
import threading

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorConverter
from torch.overrides import _get_current_function_mode_stack

import opgraph as og
from tests.command_line import opgraph

OWNERS = (
    *(torch, torch.Tensor, torch.nn.Module, torch.autocast, torch.autograd, torch.serialization),
    *(torch.amp.GradScaler, torch.cuda, torch.cuda.amp, threading.Thread),
    *(FakeTensor, FakeTensorConverter, torch._C),
)


def state():
    return {
        "modules": {name for name in sys.modules if name.startswith(("torch_npu", "torch.npu"))},
        "attributes": [dict(vars(owner)) for owner in OWNERS],
        "operators": {x for x in torch._C._dispatch_get_all_op_names() if x.startswith("npu::")},
        "autocast": set(torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCPU")),
        "namespace": ("npu" in list(torch.ops), "npu" in vars(torch.ops)),
        "finders": list(sys.meta_path),
        "modes": _get_current_function_mode_stack(),
        "default device": torch.get_default_device(),
    }


def use_everything():
    import torch_npu
    from torch_npu.contrib import transfer_to_npu  # noqa: F401

    torch.set_default_device("npu")
    torch.npu.set_device(torch.npu.current_device() + 1)
    x = torch.ones(2, 4, requires_grad=True).cuda()
    with torch.autocast("npu"):
        torch_npu.npu_swiglu(x).sum().backward()


@pytest.fixture
def before():
    with og.npu_stand_in():  # PyTorch loads some of its own parts on first use
        use_everything()
    found = state()
    assert not found["modules"] and not hasattr(torch, "npu") and not found["modes"]
    assert not found["operators"]
    return found


def test_it_leaves_no_trace_and_can_be_entered_again(before):
    for _ in range(2):
        with og.npu_stand_in():
            assert torch.npu.current_device() == 0 and not torch.cuda.is_available()
            use_everything()
            assert all(found != before[part] for part, found in state().items())
        assert state() == before
    assert importlib.util.find_spec("torch_npu") is None
    with pytest.raises(RuntimeError, match="device"):
        torch.device("npu")


def test_it_leaves_no_trace_after_an_exception(before):
    with pytest.raises(KeyboardInterrupt), og.npu_stand_in():
        use_everything()
        raise KeyboardInterrupt
    assert state() == before


def test_blocks_nest(before):
    with og.npu_stand_in():
        with og.npu_stand_in():
            x = torch.ones(2).npu()
        assert x.is_npu and x.npu() is x
        use_everything()
    assert state() == before


def test_blocks_overlap_in_threads(before):
    inside, may_go_on, seen = threading.Event(), threading.Event(), []

    def work():
        with og.npu_stand_in():
            inside.set()
            may_go_on.wait()
            seen.append(torch.ops.npu.npu_swiglu(torch.ones(2, device="npu")).is_npu)

    thread = threading.Thread(target=work)
    with og.npu_stand_in():
        thread.start()
        inside.wait()
    may_go_on.set()
    thread.join()
    assert seen == [True] and state() == before


def test_what_a_program_kept_works_in_the_next_block_and_is_refused_between():
    with og.npu_stand_in():
        from torch_npu import npu_swiglu

        kept = npu_swiglu, torch.ops.npu.npu_swiglu, torch.ops.npu.npu_swiglu.default
    for function in kept:
        with pytest.raises(og.OpgraphError, match="only inside"):
            function(torch.ones(2))
        with og.npu_stand_in():
            assert function(torch.ones(2)).item() == pytest.approx(0.7310586)


def test_a_real_torch_npu_is_not_hidden(before, tmp_path, monkeypatch):
    (tmp_path / "torch_npu.py").write_text("IS_REAL = True")
    monkeypatch.syspath_prepend(tmp_path)
    with og.npu_stand_in():
        assert state() == before
        import torch_npu
    assert torch_npu.IS_REAL and sys.modules.pop("torch_npu") is torch_npu


def test_an_operator_that_the_program_defined_stays(before):
    with torch.library._scoped_library("npu", "FRAGMENT") as library:
        library.define("npu_swiglu(Tensor x) -> Tensor")
        library.impl("npu_swiglu", lambda x: x + 1, "CPU")
        with og.npu_stand_in():
            assert torch.ops.npu.npu_swiglu(torch.ones(1)).item() == 2
        assert torch.ops.npu.npu_swiglu(torch.ones(1)).item() == 2
    del torch.ops.npu
    torch.ops._dir.remove("npu")


PROGRAM = """
import torch_npu
import torch
import opgraph as og

x = torch.ones(2, 8, device="npu:0")
graph = og.from_torch(lambda x: torch_npu.npu_rms_norm(x, torch.ones(8).npu())[0], x)
"""


def test_the_command_line_has_it(before, tmp_path):
    (path := tmp_path / "model.py").write_text(PROGRAM)
    outcome = opgraph(f"launches {path}:graph")
    assert "RmsNorm" in outcome.out, outcome
    assert state() == before


SCRIPT = """
import torch, torch_npu

layer = torch.nn.Linear(4, 4).npu()
optimizer = torch_npu.optim.NpuFusedSGD(layer.parameters(), lr=0.1)
for batch in torch.ones(3, 2, 4):
    torch_npu.npu_swiglu(layer(batch.npu())).sum().backward()
    optimizer.step()
    torch.npu.synchronize()
"""


def test_an_unchanged_script_is_recorded(before, tmp_path):
    (path := tmp_path / "train.py").write_text(SCRIPT)
    assert opgraph(f"record {path} --step 2 -o {tmp_path / 'step.opgraph'}").code == 0
    assert state() == before
    assert "SwiGluGrad" in opgraph(f"launches {tmp_path / 'step.opgraph'}").out


def test_the_command_line_imports_torch_only_for_a_file_that_does(tmp_path):
    (tmp_path / "model.py").write_text("import torch_npu, torch\nx = torch.ones(1).npu().is_npu")
    (tmp_path / "plain.py").write_text("x = 3")
    script = f"""
import sys
from opgraph.targets.python_files import load_object
finders = list(sys.meta_path)
assert load_object({str(tmp_path / "plain.py:x")!r}) == 3 and "torch" not in sys.modules
assert sys.meta_path == finders
assert load_object({str(tmp_path / "model.py:x")!r}) is True
assert "torch_npu" not in sys.modules and not hasattr(sys.modules["torch"], "npu")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_only_a_saved_program_opens_without_the_block(tmp_path):
    class Gate(torch.nn.Module):
        def forward(self, x):
            return torch.ops.npu.npu_swiglu(x)

    with og.npu_stand_in():
        program = torch.export.export(Gate(), (torch.ones(2, 4),))
        torch.export.save(program, tmp_path / "gate.pt2")
    with pytest.raises(og.OpgraphError, match="import it inside"):
        og.from_torch(program)
    assert "SwiGlu" in opgraph(f"launches {tmp_path / 'gate.pt2'}").out
