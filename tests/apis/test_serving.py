"""The calls that vllm-ascend makes on a 910B are accepted, and no argument is passed over."""

import numpy as np
import pytest

import opgraph as og
from opgraph import aclnn
from opgraph.lowering.errors import NotModelled
from opgraph.lowering.registry import find_api
from opgraph.targets.arguments import read_call

NZ = "{format=FRACTAL_NZ}"
INFER = "FusedInferAttentionScoreV4"
PAGES = "blockTableOptional=i32[2,2] blockSize=128 actualSeqLengthsKvOptional=[130,7]"
PACKED = "inputLayout=TND numHeads=8 numKeyValueHeads=2 actualSeqLengthsOptional=[3,5]"
PAGED = f"{INFER} bf16[5,8,128] bf16[4,128,256] bf16[4,128,256] {PAGES} {PACKED}"
CAUSAL = "attenMaskOptional=i8[2048,2048] sparseMode=3"
LATENT = f"{PAGES} numHeads=16 numKeyValueHeads=1"
INT8_LATENT = f"""{INFER} i8[2,1,16,512] i8[4,1,16,128,32] i8[4,1,16,128,32] {LATENT}
    queryRopeOptional=bf16[2,1,16,64] keyRopeOptional=bf16[4,1,4,128,16] inputLayout=BSND_NBSD
    dequantScaleQueryOptional=f32[2,1,16] keyAntiquantScaleOptional=f32[1]
    valueAntiquantScaleOptional=f32[1]"""
ROUTING = "MoeInitRoutingV3 bf16[4,64] i32[4,2]"
GROUPS = "groupListOptional=i64[4] groupListType=1 splitItem=2"
BY_TOKEN = f"{GROUPS} perTokenScaleOptional=f32[8]"
CACHES = "ScatterPaKvCache bf16[3,2,128] bf16[4,128,2,128] i32[3] bf16[3,2,128] bf16[4,128,2,128]"

SERVED = {
    "paged prefill": f"{PAGED} {CAUSAL}",
    "an unused softmaxLse of the query's dtype": f"{PAGED} {CAUSAL} softmaxLse=bf16[1]",
    "a window and sinks": f"""{PAGED} attenMaskOptional=i8[2048,2048] sparseMode=4 preTokens=64
        nextTokens=0 learnableSinkOptional=bf16[8]""",
    "context parallel": f"{PAGED} softmaxLseFlag=true",
    "an int8 cache": f"""{INFER} bf16[2,8,1,128] i8[4,2,4,128,32] i8[4,2,4,128,32] {PAGES}
        inputLayout=BNSD numHeads=8 numKeyValueHeads=2 innerPrecise=1
        keyAntiquantScaleOptional=bf16[2,1,128] valueAntiquantScaleOptional=bf16[2,1,128]""",
    "latent prefill": f"""{INFER} bf16[5,8,128] bf16[5,2,128] bf16[5,2,128] {PACKED} {CAUSAL}
        actualSeqLengthsKvOptional=[3,5] queryRopeOptional=bf16[5,8,64]
        keyRopeOptional=bf16[5,2,64] softmaxLseFlag=true""",
    "latent decoding": f"""{INFER} bf16[2,16,1,512] bf16[4,1,128,512] bf16[4,1,128,512] {LATENT}
        queryRopeOptional=bf16[2,16,1,64] keyRopeOptional=bf16[4,1,128,64] inputLayout=BNSD_NBSD""",
    "latent drafts": f"""{INFER} bf16[2,3,16,512] bf16[4,1,128,512] bf16[4,1,128,512] {LATENT}
        queryRopeOptional=bf16[2,3,16,64] keyRopeOptional=bf16[4,1,128,64] inputLayout=BSND
        attenMaskOptional=bool[2,1,3,256] actualSeqLengthsOptional=[3,3] softmaxLseFlag=true""",
    "int8 latent decoding": f"{INT8_LATENT} queryQuantMode=3",
    "wide heads": """FlashAttentionVarLenScore bf16[5,4,512] bf16[9,2,512] bf16[9,2,512] headNum=4
        inputLayout=TND actualSeqQLenOptional=[3,5] actualSeqKvLenOptional=[4,9] sparseMode=3
        attenMaskOptional=bool[2048,2048] nextTokens=0""",
    "relative positions": """PromptFlashAttentionV3 f16[1,2,16,64] f16[1,2,16,64] f16[1,2,16,64]
        f16[1,2,16,16] numHeads=2 inputLayout=BNSD""",
    "cache writes": f"{CACHES} none none none Norm None [1,1] [0,0]",
    "int8 cache rows": "ScatterNdUpdate i8[512,128] i32[3,1] i8[3,128]",
    "rotary": "RotaryPositionEmbeddingV2 bf16[3,1,4,64] bf16[3,1,1,64] bf16[3,1,1,64] 1",
    "routing": f"{ROUTING} none none 8 -1 8 0 1 true -1 [2,6] 0",
    "quantizing routing": f"{ROUTING} none none 8 -1 8 0 1 true 1 [2,6] 0",
    "routing of int8": "MoeInitRoutingV3 i8[4,64] i32[4,1] f32[4] none -1 -1 8 0 0 true -1 [0,4] 0",
    "unpermuting": "MoeTokenUnpermute bf16[8,64] i32[8] f32[4,2] false [4,64]",
    "float experts": f"GroupedMatmulWeightNz bf16[8,64] bf16[4,64,32]{NZ} f32[4,32] {GROUPS}",
    "w8a8 experts": f"GroupedMatmulWeightNz i8[8,64] i8[4,64,32]{NZ} none bf16[4,32] {BY_TOKEN}",
    "w8a8 sums": f"GroupedMatmulWeightNz i8[8,64] i8[4,64,32]{NZ} {GROUPS}",
    "w4a8 experts": f"""GroupedMatmulWeightNz i8[8,256] i32[4,256,8]{NZ} f32[4,64] i64[4,1,64]
        {BY_TOKEN} quantGroupSize=256 out=bf16[8,64]""",
    "w4a16 experts": f"""GroupedMatmulV5 bf16[8,64] i32[4,64,4] {GROUPS}
        antiquantScaleOptional=bf16[4,2,32] antiquantOffsetOptional=bf16[4,2,32]""",
    "static quantization": "AscendQuantV3 bf16[4,64] bf16[64] bf16[64]",
    "w8a8": f"QuantMatmulWeightNz i8[4,64] i8[64,32]{NZ} none f32[32] bias=i32[32]",
    "w8a8 sums of a shared expert": "QuantMatmulV5 i8[4,64] i8[64,32] none bf16[32] out=i32[4,32]",
    "w4a4": "QuantMatmulV5 i32[4,8] i32[64,4] f32[4] f32[32]",
    "w8a16": f"WeightQuantBatchMatmulV2 bf16[4,64] i8[64,32]{NZ} bf16[32] bf16[32]",
}


def arguments_of(call):
    name, *words = call.split()
    return name, *read_call(find_api(name), words)[0]


@pytest.mark.parametrize("mode", SERVED)
def test_a_served_mode_is_accepted(mode):
    assert og.check(*arguments_of(SERVED[mode])).reason == "accepted"


@pytest.mark.parametrize(
    "call",
    [
        INT8_LATENT,
        f"{PAGED} sparseMode=9",
        f"{CACHES} offsetsOptional=[0,256]",
        f"{CACHES} stridesOptional=[512,512]",
        f"{ROUTING} f32[1] f32[1] 8 -1 8 0 1 true 0 [0,8] 0",
        f"{ROUTING} none none 8 2 8 1 1 true -1 [0,8] 0",
        f"GroupedMatmulV5 f16[8,64] f16[4,64,32] {GROUPS} tuningConfigOptional=[0,1]",
        "QuantMatmulV5 i8[4,64] i8[64,32] f32[4] f32[32] groupSize=32",
    ],
)
def test_another_mode_is_not_modelled(call):
    with pytest.raises(NotModelled, match=f"^aclnn{call.split()[0]}: (?!aclnn)"):
        og.check(*arguments_of(call))


@pytest.mark.parametrize(
    ("call", "status", "argument"),
    [
        (f"{PAGED} innerPrecise=7", 561002, "innerPrecise"),
        (f"{PAGED} dequantScaleQueryOptional=f32[5,8]", 561002, "dequantScaleQueryOptional"),
        (f"{PAGED} softmaxLseFlag=true softmaxLse=bf16[5,8,1]", 161002, "softmaxLse"),
        (f"GroupedMatmulV5 i8[8,64] i8[4,64,32] {BY_TOKEN}", 161002, "perTokenScaleOptional"),
        ("GroupedMatmul f16[3,8] f16[8,4] groupListOptional=[2]", 161002, "groupListOptional"),
        (f"{ROUTING} none f32[1] 8 -1 8 0 1 true 1 [0,8] 0", 0, "offsetOptional"),
        ("DynamicQuantV2 f16[4,8] none i32[2]", 0, "groupIndexOptional"),
    ],
)
def test_an_argument_that_cannot_take_effect_is_named(call, status, argument):
    verdict = og.check(*arguments_of(call))
    assert verdict.status == status
    assert f": {argument}" in verdict.reason


@pytest.mark.parametrize(("kind", "right"), [(0, [1, 3]), (1, [1, 2])])
def test_a_group_list_beside_several_x_must_match_them(kind, right):
    xs = [np.float16([[1, 2]]), np.float16([[3, 4], [5, 6]])]
    weights = [np.float16([[1], [0]]), np.float16([[0], [1]])]

    def product(groups):
        listed = {"group_list": np.int64(groups), "group_list_type": kind}
        return aclnn.grouped_matmul_v5(xs, weights, **listed)[0][0].tolist()

    assert product(right) == [[1], [4], [6]]
    with pytest.raises(og.OpgraphError, match="groupList must match"):
        product([2, 3])


def test_the_statuses_of_nulls_that_the_library_treats_apart():
    def status(x, sizes):
        return og.check("UpsampleBilinear2d", x, sizes, False, 0, 0, "f32[1,1,4,4]").status

    assert (status(None, [4, 4]), status("f32[1,1,2,2]", None)) == (561103, 161002)


def test_a_verdict_and_a_prediction_name_the_formats_that_they_assume():
    assert "ND and FRACTAL_NZ formats" in str(og.check(*arguments_of(SERVED["w8a8"])))
    assert "ND format" in str(og.check(*arguments_of(SERVED["w4a4"])))
    assert "FRACTAL_NZ" in og.launches(og.lower("NpuFormatCast", "f16[32,32]")).assumptions
