"""The recipe mechanism, and sequences worked out from CANN's implementations."""

import pytest

import opgraph as og
from opgraph.ascend import Reason
from opgraph.ascend.model.calls import launch_alone
from opgraph.ascend.model.expansion import expand
from opgraph.ascend.recipes.declare import RECIPES, find_recipe, launched_as, recipe
from opgraph.ascend.recipes.formats import from_format, private_shape, to_format
from opgraph.ascend.recipes.steps import launch, store
from opgraph.driver.inspection import lower_arguments
from opgraph.lowering.registry import all_apis
from opgraph.targets.examples import example_arguments
from tests.ascend.sequences import launched


def kernels(api, *inputs, chip="910B"):
    return launched(chip, api, *inputs).kernels


F, H, B = "float32[4,8]", "float16[4,8]", "bfloat16[4,8]"
HH, BB = ("float16[4,3]", "float16[3,8]"), ("bfloat16[4,3]", "bfloat16[3,8]")


@pytest.mark.parametrize(
    ("chip", "call", "expected"),
    [
        ("910B", ("Muls", F, 0.1), "Mul"),
        ("910B", ("Muls", B, 0.1), "Muls"),
        ("910B", ("InplaceMuls", B, 2), "Cast Mul Cast"),
        ("950", ("Muls", H, 0.1), "Muls"),
        ("910B", ("Divs", B, 0.1), "RealDiv"),
        ("910B", ("Divs", "int64[4]", 3), "Cast RealDiv"),
        ("950", ("Divs", H, 0.1), "Cast Muls Cast"),
        ("A3", ("PowTensorScalar", H, 2), "Pows"),
        ("910", ("PowTensorScalar", H, 2), "Square"),
        ("910B", ("PowTensorScalar", "int8[4]", 2), "Cast Square Cast"),
        ("910B", ("PowTensorScalar", F, 1), "Memcpy"),
        ("950", ("PowTensorScalar", F, 3), "Pow"),
        ("910B", ("Addmm", "float16[8]", *HH), "MatMulV2"),
        ("910B", ("Addmm", "bfloat16[8]", *BB), "Cast MatMulV2"),
        ("950", ("Addmm", "bfloat16[8]", *BB), "MatMulV3"),
        ("910B", ("Addmm", H, *HH, 2, 3), "Muls MatMulV3 Cast Axpy Cast"),
        ("910B", ("Addmm", H, *HH, 2, 3, 4), "GemmV3"),
        ("910B", ("Addmm", H, *HH, 0, 3), "MatMulV2 Muls"),
        ("910B", ("Addmm", "float16[8]", *HH, 2, 0), "Muls BroadcastTo"),
        ("910B", ("LayerNorm", F, [8]), "Fill Fill LayerNormV3"),
        ("950", ("LayerNorm", F, [8]), "LayerNormV4"),
        ("910B", ("LayerNorm", H, [8]), "Fill Fill LayerNormV4"),
        ("910B", ("LayerNorm", "bfloat16[2,1024]", [1024]), "Fill Fill LayerNormV4"),
        ("910B", ("Topk", "float16[2,64]", 8), "TopKV2 Cast"),
        ("910B", ("Topk", "float16[2,64]", 7), "TopKV2 TopKV2 GatherElements Cast"),
        ("910B", ("Topk", "float16[64,2]", 7, 0), "Transpose TopKV2 Transpose Transpose Cast"),
        ("910B", ("Topk", "float16[12000000]", 1001), "RadixTopK Sort GatherElementsV2 Cast"),
        ("910", ("Topk", "float32[2,64]", 8), "Cast TopKV2 Cast Cast"),
        ("950", ("Topk", "float16[2,64]", 7), "TopKV2"),
    ],
)
def test_sequences(chip, call, expected):
    assert " ".join(kernel.op for kernel in kernels(*call, chip=chip)) == expected


def test_an_extra_kernel_names_its_cause_and_an_open_choice_says_so():
    cast, product = kernels("Addmm", "bfloat16[8]", *BB)
    assert (cast.reason, cast.argument) == (Reason.INPUT_DTYPE, "self")
    assert cast.cause.startswith("`self` is cast from bfloat16 to float32, since")
    assert "MatMulV2 or MatMulV3" in product.note
    assert (cast.flops, product.flops) == (0, 2 * 4 * 3 * 8)


def test_the_arithmetic_of_a_convolution():
    (*_, kernel) = (x for x in kernels("Convolution", "f16[2,3,8,8]", "f16[5,3,3,3]") if x.flops)
    assert kernel.flops == 2 * (2 * 5 * 6 * 6) * (3 * 3 * 3)


def test_cores_follow_the_chip():
    cores = [kernels("Cumsum", "int64[4]", 0, chip=x)[-1].core for x in ("910B", "A3", "950")]
    assert cores == ["AI CPU", "AI CPU", "AI Core"]


@pytest.mark.parametrize("chip", ["910B", "950", "310P", "910"])
def test_every_recipe_stores_what_its_lowering_stores(chip):
    apis = [api for api in all_apis().values() if find_recipe(api)]
    assert RECIPES.keys() <= {api.name for api in apis}
    for api in apis:
        graph = lower_arguments(api, example_arguments(api))
        (call,) = og.launches(graph, chip=chip).calls
        key = api.name, call.node.attrs["args"], tuple(x.spec for x in call.node.operands)
        stored = expand(*key, og.launches(graph, chip=chip).chip).stored
        assert [x.value.spec for x in stored] == [x.spec for x in call.node.results], api.name
        assert all(kernel.node in graph.nodes for kernel in call.kernels), api.name


@pytest.fixture
def scratch_recipe():
    """Lets a test declare a recipe for aclnnCosh."""
    find_recipe(all_apis()["aclnnCosh"])
    before = RECIPES.pop("aclnnCosh", None)
    launch_alone.cache_clear()
    yield
    del RECIPES["aclnnCosh"]
    RECIPES.update({"aclnnCosh": before} if before else {})
    launch_alone.cache_clear()


def test_one_op_is_replaced_in_one_line_and_the_lowering_stays(scratch_recipe):
    lowered = [node.op for node in og.lower("aclnnCosh", F).nodes]
    launched_as("aclnnCosh", Cosh="Sinh")
    assert [x.name for x in kernels("InplaceCosh", F)] == ["aclnnCosh_SinhAiCore_Sinh"]
    assert [node.op for node in og.lower("aclnnCosh", F).nodes] == lowered


def test_kernels_without_a_primitive(scratch_recipe):
    @recipe("aclnnCosh")
    def cosh(chip, self, out):
        x = self.load()
        check = launch("ReduceMax", x, out=og.spec("float16[2]"))
        packed = to_format(x, "FRACTAL_NZ", memset=True, after=[check])
        store(out, from_format(launch("Cosh", packed), "FRACTAL_NZ", x.shape))

    found = kernels("Cosh", "float16[20,8]")
    assert [(x.name.removeprefix("aclnnCosh_"), x.reason, x.bytes_moved) for x in found] == [
        ("ReduceMaxAiCore_ReduceMax", Reason.WORK, 320 + 4),
        ("TransData_MemSet", Reason.FORMAT, 1024),
        ("TransData_TransData", Reason.FORMAT, 320 + 1024),
        ("CoshAiCore_Cosh", Reason.WORK, 2048),
        ("TransData_TransData", Reason.FORMAT, 1024 + 320),
    ]


def test_the_padded_shape_of_a_profiled_matrix():
    assert private_shape(og.spec("bfloat16[4096,151936]"), "FRACTAL_NZ") == (9496, 256, 16, 16)
