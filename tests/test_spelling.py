"""Every "did you mean": what a slip is answered with, and that other words get no answer."""

import re
from pathlib import Path

import pytest

import opgraph as og
from tests.command_line import opgraph

# A command line with a place for the word; slips with a name that must be offered; other words.
CASES = {
    "show {}": (
        "layernrom:aclnnLayerNorm sofmax:aclnnSoftmax gleu:aclnnGelu rleu:aclnnRelu"
        " matmull:aclnnMatmul embeding:aclnnEmbedding tensor_gt:aclnnGtTensor gt:aclnnGtTensor"
        " attention:aclnnFlashAttentionScore atention:aclnnFlashAttentionScore"
        " aclnnAddV9:aclnnAdd cross_entropy:aclnnCrossEntropyLoss inplace_rleu:aclnnInplaceRelu"
        " aclnnGtTensrGetWorkspaceSize:aclnnGtTensor conv2d:aclnnConvolution concat:aclnnCat"
        " rope:aclnnApplyRotaryPosEmb sdpa:aclnnFlashAttentionScore linear:aclnnAddmm"
        " transpose:aclnnPermute greater:aclnnGtTensor less:aclnnLtTensor",
        "svd fft det gru qr eig nms cholesky aclnnAllReduce aclnnAllGather banana model kernel"
        " resnet llama aclnn x signal",
    ),
    "list {}": (
        "atention:aclnnFlashAttentionScore nn.layernrom:aclnnLayerNorm",
        "hccl communication",
    ),
    "list --family {}": ("nrom:norm", "network"),
    "show abs {}[2]": (
        "flaot32:float32 float61:float16 bflot16:bfloat16 bf61:bfloat16 float8:float8_e5m2",
        "float4 hifloat8 int128 string",
    ),
    "show cumprod f32[2] {}=0": ("dmi:dim dtpye:dtype", "axis name"),
    "launches abs --chip {}": ("901B:910B Ascend901B:910B 310:310P", "A100 H100 310B gpu"),
    "opt abs --passes {}": (
        "fusion:fuse cast:casts copy:copies memroy:memory algebraic:algebra",
        "inline vectorize fast",
    ),
    "run abs --backend {}": ("nupmy:numpy onnxruntime:onnx ascend:npu", "gpu cuda np torch"),
    "diff abs abs --fail-on {}": ("cast:casts aicpu:ai-cpu kernals:kernels", "memory"),
    "show program.py:{}": ("foward:forward Forward:forward norm:rms_norm", "backward np main"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("program.py").write_text("import os as nps\ndef forward(x): ...\ndef rms_norm(x): ...\n")


def offered(line):
    outcome = opgraph(line)
    assert outcome.code, line
    found = re.search(r"did you mean (.*?)\?", outcome.err)
    return found[1].split(" or ") if found else []


@pytest.mark.parametrize("line", CASES)
def test_a_slip_gets_the_name_and_another_word_gets_none(line):
    slips, others = CASES[line]
    for typed, meant in (pair.split(":") for pair in slips.split()):
        assert meant in offered(line.format(typed)), typed
    assert {word: offered(line.format(word)) for word in others.split()} == {
        word: [] for word in others.split()
    }


def test_all_that_is_offered_for_a_word_has_it():
    assert all("Attention" in name for name in offered("show attention"))


def test_every_tenth_api_is_found_with_two_letters_swapped():
    for name in list(og.apis())[::10]:
        typed = name[:-3] + name[-2] + name[-3] + name[-1]
        if len(name) > 9 and typed.lower() != name.lower():
            assert name in offered(f"show {typed}")


@pytest.mark.parametrize("search", ["layer norm", "layer-norm", "F.layer_norm", "LayerNorm"])
def test_list_finds_a_name_however_its_words_are_joined(search):
    assert "aclnnLayerNorm " in opgraph(f"list '{search}'").out
