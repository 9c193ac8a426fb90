"""A repeated call reads torch tensors in native code, and must not differ from a first call."""

import sys
import sysconfig
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import opgraph as og
from opgraph import aclnn
from opgraph.backends.cpu.native import entry, torch_abi
from opgraph.driver.shortcuts import Shortcuts
from opgraph.lowering.tracing import arrays
from tests.cpu.test_python_abi import shifted

pytestmark = pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")) or sys.platform == "win32",
    reason="here no torch tensor takes the native entry",
)


class Subclass(torch.Tensor):
    pass


def in_two_phases(x, y, out):
    size, executor = aclnn.aclnnMulGetWorkspaceSize(x, y, out)
    aclnn.aclnnMul(None, size, executor, None)
    return out


def product_into(x, y, out):
    return aclnn.mul(x, y, out=out)


WAYS = {
    "call": lambda: product_into,
    "two phases": lambda: in_two_phases,
    "jit": lambda: og.jit(product_into),
    "compile": lambda: og.compile(og.trace(product_into, *["float32[2,3]"] * 3)),
}


def operands(dtype=torch.float32):
    x = torch.arange(6).reshape(2, 3).to(dtype)
    return x, torch.full_like(x, 2), torch.zeros_like(x)


def is_native(call):
    """Whether, once it has been repeated, the call views no tensor in Python."""
    for _ in range(5):
        call()
    with pytest.MonkeyPatch.context() as patch:
        views, view = [], arrays.as_array
        patch.setattr(arrays, "as_array", lambda *given: views.append(1) or view(*given))
        call()
    return not views


@pytest.fixture(params=WAYS)
def multiply(request):
    function = WAYS[request.param]()
    assert is_native(lambda: function(*operands()))
    return function


def test_it_writes_to_the_callers_tensor_and_keeps_no_reference(multiply):
    x, y, out = operands()
    storage = x.untyped_storage()
    counts = sys.getrefcount(x), sys.getrefcount(storage)
    assert multiply(x, y, out) is out and torch.equal(out, x * y)
    assert (sys.getrefcount(x), sys.getrefcount(storage)) == counts
    alive = weakref.ref(out)
    del out
    assert alive() is None


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x._neg_view(),
        lambda x: x.requires_grad_(),
        lambda x: x.requires_grad_() + 1,
        torch.nn.Parameter,
        lambda x: x.as_subclass(Subclass),
        lambda x: torch.cat([x * 0, x])[2:],
        lambda x: x.T.contiguous().T,
        lambda x: x[0].expand(2, 3),
        lambda x: x._lazy_clone(),
    ],
)
def test_other_kinds_of_input_give_their_own_values(multiply, change):
    for _ in range(4):
        x, y, out = operands()
        x = change(x)
        multiply(x, y, out)
        assert out.tolist() == (x * y).tolist()


def resized(x, size):
    x.untyped_storage().resize_(size)
    return x


@pytest.mark.parametrize(
    "change",
    [
        lambda x: resized(x, 0),
        lambda x: resized(x, 20),
        lambda x: resized(torch.cat([x, x])[2:], 24),
        lambda x: x.to("meta"),
        lambda x: x.to_sparse(),
        lambda x: x.to_mkldnn(),
        lambda x: torch._efficientzerotensor(2, 3),
    ],
)
def test_a_tensor_without_its_memory_is_refused(multiply, change):
    for position in 0, 2:
        tensors = list(operands())
        tensors[position] = change(tensors[position])
        with pytest.raises(og.AclnnError, match="cannot be read"):
            multiply(*tensors)


@pytest.mark.parametrize("transform", [torch.func.vmap, torch.func.grad])
def test_a_transforms_wrapper_is_refused(transform):
    _, y, out = operands()
    assert is_native(lambda: product_into(*operands()))
    x = torch.ones(2, 3) if transform is torch.func.grad else torch.ones(4, 2, 3)
    with pytest.raises(og.AclnnError, match="cannot be read"):
        transform(lambda x: product_into(x, y, out))(x)


@pytest.mark.parametrize("change", [torch.Tensor.requires_grad_, torch.Tensor._neg_view])
def test_a_read_only_output_is_refused(multiply, change):
    x, y, out = operands()
    with pytest.raises(og.AclnnError, match="read-only"):
        multiply(x, y, change(out))
    assert not out.any() and out._version == 0


@pytest.mark.parametrize("kind", [torch.Tensor, Subclass])
def test_autograd_notices_every_write(multiply, kind):
    for _ in range(4):
        multiply(*[x.numpy() for x in operands()])  # whose shortcut must not serve a subclass
        x, y, out = (tensor.as_subclass(kind) for tensor in operands())
        weight = torch.ones(2, 3, requires_grad=True)
        reads_input, reads_output = (weight * x).sum(), (weight * out).sum()
        multiply(x, y, out)
        reads_input.backward()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            reads_output.backward()


def test_inference_tensors_and_lazy_copies_are_written_alone(multiply):
    x, y, out = operands()
    assert torch.equal(multiply(x, y, out._lazy_clone()), x * y) and not out.any()
    with torch.inference_mode():
        assert torch.equal(multiply(*operands()), x * y)


def test_a_conjugate_is_not_read_as_its_memory():
    x = torch.tensor([1 + 2j, 3 - 1j])
    assert is_native(lambda: aclnn.neg(x))
    for _ in range(3):
        assert aclnn.neg(x.conj()).tolist() == [-1 + 2j, -3 - 1j]


def test_dtypes_of_one_width_are_told_apart():
    bits = torch.tensor([1, 0, 1, 1, 0, 0, 1, 0], dtype=torch.uint8)
    names = "bool int8 uint8 float8_e4m3fn float8_e5m2 int16 float16 bfloat16 int32 float32"
    for name in names.split():
        x = bits.view(getattr(torch, name))
        assert is_native(lambda x=x: aclnn.cast(x, "float32"))
        assert aclnn.cast(x, "float32").tolist() == x.float().tolist()
    for name in "int4", "uint4", "bits8", "float8_e4m3fnuz", "float4_e2m1fn_x2":
        with pytest.raises(og.OpgraphError, match=r"dtype|cannot be read"):
            aclnn.cast(bits.view(getattr(torch, name)), "float32")


@pytest.mark.parametrize("base", [TorchFunctionMode, TorchDispatchMode])
def test_a_mode_sees_that_the_tensors_are_shared(base):
    seen = []

    def watch(self, function, types, args=(), kwargs=None):
        seen.extend(args)
        return function(*args, **kwargs or {})

    hook = "__torch_function__" if base is TorchFunctionMode else "__torch_dispatch__"
    x = torch.ones(3)
    assert is_native(lambda: aclnn.neg(x))
    with type("Watching", (base,), {hook: watch})():
        assert aclnn.neg(x).tolist() == [-1] * 3
    assert any(argument is x for argument in seen)


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(1, 2)), min_size=2, max_size=2))
def test_overlapping_views_read_the_old_values(places):
    for _ in range(3):
        memory = torch.arange(16.0)
        x, out = (memory[start::step][:4] for start, step in places)
        expected = -x
        aclnn.neg(x, out=out)
        assert torch.equal(out, expected)


def test_lists_and_dicts_of_results_are_built_natively(monkeypatch):
    function = og.jit(lambda x: {"both": [x + 1, (x * 2, None)], "same": aclnn.inplace_neg(x)})
    x = torch.ones(2)
    assert is_native(lambda: function(x))
    monkeypatch.delattr(Shortcuts, "call")
    np.testing.assert_equal(function(torch.ones(2))["both"], [[2, 2], ([2, 2], None)])
    assert function(x)["same"] is x


MISMATCHES = {
    "no such API": (torch.Tensor, "__dlpack_c_exchange_api__", None),
    "another capsule": (torch_abi, "_CAPSULE_NAME", b"other"),
    "version": (torch_abi, "_MAJOR_VERSION", 2),
    "address": (torch_abi, "_Tensor", shifted(torch_abi._Tensor, "data")),
    "rank": (torch_abi, "_Tensor", shifted(torch_abi._Tensor, "ndim")),
    "device": (torch_abi, "_CPU", 2),
}


@pytest.mark.parametrize("mismatch", MISMATCHES)
def test_a_pytorch_that_describes_tensors_otherwise_is_read_in_python(mismatch, monkeypatch):
    assert entry.torch_types.__wrapped__() == (torch.Tensor, torch.nn.Parameter)
    monkeypatch.setattr(*MISMATCHES[mismatch])
    assert entry.torch_types.__wrapped__() == ()
