"""Tensors and graphs as files."""

import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import opgraph as og
from opgraph import files
from opgraph.ir import dtypes
from tests.command_line import opgraph

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("dtype", dtypes.KNOWN)
def test_a_saved_tensor_of_any_dtype_is_read_again(dtype):
    with files.replacing("x.npy") as stream:
        files.write_npy(stream, X.astype(dtype.numpy))
    np.testing.assert_array_equal(files.read_npy("x.npy"), X.astype(dtype.numpy), strict=True)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "int4"])
def test_the_advice_on_a_tensor_of_unnamed_bytes_works(name):
    x = X.astype(getattr(ml_dtypes, name))
    np.save("x.npy", x)
    with pytest.raises(og.OpgraphError, match="which one-byte dtype") as refusal:
        files.read_npy("x.npy")
    np.save("x.npy", eval(str(refusal.value).partition("save ")[2]))
    np.testing.assert_array_equal(files.read_npy("x.npy"), x, strict=True)


@pytest.mark.parametrize("length", [3, 20, -4])
def test_a_tensor_that_is_cut_short_says_so(length):
    np.save("x.npy", X)
    Path("x.npy").write_bytes(Path("x.npy").read_bytes()[:length])
    with pytest.raises(og.OpgraphError, match=r"x\.npy .*cut short"):
        files.read_npy("x.npy")


def test_a_read_only_file_is_not_replaced(monkeypatch):
    Path("kept").write_text("old")
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)  # root may write any
    with pytest.raises(og.OpgraphError, match="cannot write kept: it is read-only"):
        files.write_atomically("kept", "new")
    assert (Path("kept").read_text(), os.listdir()) == ("old", ["kept"])


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_a_private_file_is_private_while_it_is_written():
    Path("private").touch(0o600)
    with files.replacing("private") as stream:
        assert os.fstat(stream.fileno()).st_mode & 0o777 == 0o600


def test_a_list_of_sizes_has_no_thousands_separators():
    assert "thousands separator" in opgraph("show repeat float32[2,2] [50,000]").err


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda saved: saved.replace(b"\n", b"\r\n"), "changed as if it were text"),
        (lambda saved: saved * 2, "more than one tensor"),
        (lambda saved: saved.replace(b"), }", b"    "), "its header is damaged"),
        (lambda saved: saved.replace(b"<f4", b"<U1"), "unknown dtype"),
    ],
)
def test_a_changed_tensor_is_not_misread(change, cause):
    np.save("x.npy", X)
    Path("x.npy").write_bytes(change(Path("x.npy").read_bytes()))
    with pytest.raises(og.OpgraphError, match=rf"x\.npy .*{cause}"):
        files.read_npy("x.npy")
