"""What each chip accepts, against CANN's docs and against rules read in its source."""

import itertools
from functools import cache

import pytest

import opgraph as og
from opgraph.ascend.chips import SERIES, SERIES_NAMES
from opgraph.ascend.support import is_documented, unpromised
from opgraph.ascend.support.declare import ADJUSTMENTS, DTYPE_CHANGES, GAPS
from opgraph.ascend.support.verdicts import dtype_changes
from opgraph.driver.inspection import lower_arguments
from opgraph.ir import TensorSpec
from opgraph.ir import dtypes as dt
from opgraph.ir.calls import TypedNumber
from opgraph.lowering.registry import all_apis
from opgraph.targets import examples
from opgraph.targets.arguments import read_call
from tests.reference_data import catalog, chip_facts, needs_shared

OLDER = ("310P", "910")
example_arguments = cache(examples.example_arguments)

# Where CANN's source departs from its docs, or the docs' lists are incomplete. Twins follow.
NOT_AS_DOCUMENTED = {
    ("950", "Cast DivMods"),  # the docs' conditional notes; the source takes every dtype
    (
        "950",
        "Flip IndexFillTensor Real ReduceNansum ScatterNdUpdate",
    ),  # the source has a list of its own for the 950
    ("310P", "EqScalar EqTensor MaxPool"),  # the source gives it the 910's list
    ("910", "EqScalar EqTensor"),  # the source widens `out` too
    *((chip, "Argsort Cat Gcd OneHot Sort Topk") for chip in OLDER),  # wider only on the 950
    *((chip, "Roll") for chip in OLDER),  # the source has no int16 there
}


def check(chip, call):
    name, *words = call.split()
    api = all_apis()[f"aclnn{name}"]
    return og.check(api.name, *read_call(api, words)[0], chip=chip)


def with_floats_as(dtype, x):
    if isinstance(x, list):
        return [with_floats_as(dtype, member) for member in x]
    return x.dense(dtype) if isinstance(x, TensorSpec) and x.dtype.is_float else x


def test_the_tables_name_real_apis_and_parameters():
    for name, chip in (*GAPS, *ADJUSTMENTS, *DTYPE_CHANGES):
        assert chip in SERIES.keys() - {"A3"}
        parameters = {item.name for item in all_apis()[name].parameters}
        assert DTYPE_CHANGES.get((name, chip), {}).keys() <= parameters, name


@needs_shared
@pytest.mark.parametrize("chip", SERIES_NAMES)
def test_the_documented_apis(chip):
    """To mend a failure, add the API to opgraph/ascend/support/apis.py."""
    wrong = {}
    for name, api in all_apis().items():
        if chip == "A3" and name.startswith("aclnnFlashAttention"):
            continue  # the docs deny the A3, but torch_npu calls them there as on the 910B
        facts = chip_facts()[name]
        expected = "documented" if facts["support"][chip] else "absent or unlisted"
        if not facts["support"][chip] and chip in facts.get("kernel_exists", ()):
            expected = "absent or built"
        found = "documented"
        if not is_documented(api, SERIES[chip]):
            found = "built" if "built" in unpromised(api, SERIES[chip], ()) else "unlisted"
            is_absent = (
                "not have this API" in og.check(name, *example_arguments(api), chip=chip).reason
            )
            found = "absent" if is_absent else found
        if found not in expected.split():
            wrong[name] = expected
    if chip == "A3":  # its docs omit the A3, which has the 910B's kernel and here its entries
        assert wrong.pop("aclnnForeachCopy")
    assert not wrong


@needs_shared
@pytest.mark.parametrize("chip", SERIES_NAMES)
def test_the_documented_dtypes(chip):
    """To mend a failure, add the difference to opgraph/ascend/support/dtypes.py."""
    excused = {f"aclnn{x}" for on, names in NOT_AS_DOCUMENTED if on == chip for x in names.split()}
    lacking = {dt.bfloat16} if chip in OLDER else set()
    wrong = {}
    for name, api in all_apis().items():
        lists = chip_facts()[name].get("dtypes", {})
        if not chip_facts()[name]["support"][chip] or (api.twin_of or api).name in excused:
            continue
        for item, row in zip(api.parameters, catalog()[name]["params"], strict=True):
            base = lists.get("910B", {}).get(row["name"], row.get("dtypes") or ())
            own = lists.get(chip, {}).get(row["name"], base)
            base, own = ({dt.as_dtype(x) for x in names} - lacking for names in (base, own))
            change = dtype_changes(api, SERIES[chip]).get(item.name, [frozenset()] * 3)
            takes, refuses, unlisted = change
            declared = item.dtypes or dt.ALL
            found = takes - declared, (refuses | unlisted) & declared & base
            if found != (own - base - declared, (base - own) & declared):
                wrong[name, item.name] = {"adds": own - base, "omits": base - own}
    assert not wrong


@pytest.mark.parametrize("chip", ["950", *OLDER])
def test_a_chip_refuses_an_example_only_for_a_reason_of_its_own(chip):
    for name, api in all_apis().items():
        args = example_arguments(api)
        verdict = og.check(name, *args, chip=chip)
        (call,) = og.launches(lower_arguments(api, args), chip=chip).calls
        assert verdict.status == (call.refusal.status if call.refusal else 0), name
        assert verdict or "this chip" in verdict.reason, verdict
        assert verdict.assumptions.startswith(f"Ascend {chip},")


@pytest.mark.parametrize("chip", OLDER)
def test_no_api_takes_bfloat16_on_the_older_chips(chip):
    for name, api in all_apis().items():
        args = list(example_arguments(api))
        if (halved := with_floats_as(dt.bfloat16, args)) != args:
            assert og.check(name, *halved, chip=chip).status == 161002, name


@pytest.mark.parametrize(
    ("call", "accepting"),
    [
        ("Cast bfloat16[6] float16", "910B A3 950"),
        ("Cast float16[6] bfloat16", "910B A3 950"),
        ("Abs complex128[6]", ""),
        ("Cdist float32[2,3] float32[2,3]", "910B A3 950"),
        ("InplaceNanToNum float32[2] 0 1 -1", "910B A3 950"),
        ("IsPosInf float32[2]", "910B A3 950 310P"),
        ("IsNegInf float64[2]", ""),
        ("Mm float32[2,2] float32[2,2]", "910B A3 950"),
        ("Mm float32[2,2] float32[2,2] cubeMathType=3", "910B A3 950"),
        ("Mm float32[2,2] float32[2,2] cubeMathType=1", "910B A3 950 310P 910"),
        ("Mm float16[2,2] float16[2,2]", "910B A3 950 310P 910"),
        ("Addmm float16[2] float16[2,2] float16[2,2] cubeMathType=4", "910B A3 950"),
        ("Div int32[2] int32[2] out=int32[2]", "910B A3 310P 910"),
        ("EqTensor uint32[2] uint32[2]", "310P 910"),
        ("InplaceEqTensor uint64[2] uint64[2]", "950 310P 910"),
        ("GtTensor uint16[2] int64[]", "950"),
        ("GtScalar uint16[2] 3", "950"),
        ("Gcd int8[2] int8[2] out=int8[2]", "950"),
        ("Gcd int64[2] int64[2]", "910B A3 950 310P"),
        ("Maximum int32[2] int64[] out=int32[2]", "910B A3 950 310P 910"),
    ],
)
def test_which_chips_accept(call, accepting):
    assert [chip for chip in SERIES_NAMES if check(chip, call)] == accepting.split()


def test_the_950_takes_every_dtype_that_the_table_adds():
    for (name, chip), changes in DTYPE_CHANGES.items():
        api = all_apis()[name]
        first = changes.get(api.inputs[0].name)
        for dtype in first.takes if first and chip == "950" else ():
            args = []
            for item, x in zip(api.parameters, example_arguments(api), strict=True):
                if item.name in changes and dtype in changes[item.name].takes | (
                    item.dtypes or dt.ALL
                ):
                    x = retyped(x, dtype)
                args.append(x)
            verdict = og.check(name, *args, chip=chip)
            assert verdict, (dtype, verdict)


def retyped(x, dtype):
    if isinstance(x, list | tuple) and isinstance(x[0], TensorSpec):
        return [retyped(member, dtype) for member in x]
    return x.dense(dtype) if isinstance(x, TensorSpec) else x if x is ... else TypedNumber(1, dtype)


def test_a_call_that_only_another_chip_accepts_says_so():
    verdict = check("950", "Tril complex64[2,2] 0")
    assert "the 910B refuses it, so opgraph will not run it: self is complex64" in verdict.reason


@pytest.mark.parametrize(
    ("chip", "call", "warning"),
    [
        ("310P", "Add float16[2] float16[2]", "this API for this chip, though its kernel is built"),
        ("950", "Cumprod float32[2] 0", "do not list this API for this chip"),
        ("910B", "Square float32[2]", "do not list this API"),
        ("910", "Cosh int32[2]", "do not list int32 for self"),
    ],
)
def test_what_is_not_promised_is_accepted_with_a_warning(chip, call, warning):
    verdict = check(chip, call)
    assert (verdict.status, warning in verdict.warning, warning in str(verdict)) == (0, True, True)


def test_a_dtype_without_a_kernel_is_refused():
    verdict = check("910B", "Xlog1py float16[2] float16[2]")
    assert verdict.status == 561103
    assert "this chip has no Xlog1py kernel for float16" in verdict.reason


@pytest.mark.parametrize("dtype", [dt.float64, dt.bfloat16, dt.int64, dt.bool_], ids=str)
def test_the_910b_has_kernels_for_the_dtypes_that_its_checks_pass(dtype):
    """An API found here probably needs a recipe, for a cast that CANN makes first."""
    lacking = set()
    for name, api in all_apis().items():
        pairs = zip(api.parameters, example_arguments(api), strict=True)
        args = [... if item in api.outputs else with_floats_as(dtype, x) for item, x in pairs]
        if og.check(name, *args).reason.endswith(f"kernel for {dtype}"):
            lacking.add(name)
    assert lacking <= {"aclnnXlog1py"}


@pytest.mark.parametrize("chip", SERIES_NAMES)
def test_a_suggestion_passes_on_its_chip(chip):
    verdict = check(chip, "Mm bfloat16[2,2] int8[2,2]")
    assert og.check("aclnnMm", *verdict.suggestion.args, chip=chip)


def computed_in(graph, chip):
    return {x.dtype.name for x in og.launches(graph, chip=chip).kernels[-1].inputs}


def test_the_950_promotes_zero_d_tensors_as_pytorch_does():
    torch = pytest.importorskip("torch")
    names = [x.name for x in dt.in_order(dt.COMMON_REAL - dt.BOOL)]
    for a, b in itertools.product(names, repeat=2):
        x, y = torch.ones(2, dtype=getattr(torch, a)), torch.ones((), dtype=getattr(torch, b))
        graph = og.lower("aclnnGtTensor", f"{a}[2]", f"{b}[]")
        for chip, dtype in (
            ("950", torch.result_type(x, y)),
            ("910B", torch.promote_types(x.dtype, y.dtype)),
        ):
            assert computed_in(graph, chip) == {dt.as_dtype(dtype).name}, (chip, a, b)


def test_the_950_keeps_a_tensor_s_dtype_against_a_scalar():
    graph = og.lower("aclnnGtScalar", "float16[2]", 0.1)
    assert (computed_in(graph, "910B"), computed_in(graph, "950")) == ({"float64"}, {"float16"})


def test_the_older_chips_multiply_float32_as_float16():
    graph = og.lower("aclnnMm", "float32[32,32]", "float32[32,32]", cubeMathType=1)
    for chip, dtype in ("910B", dt.float32), ("310P", dt.float16):
        (product,) = (x for x in og.launches(graph, chip=chip).kernels if x.flops)
        assert product.inputs[0].dtype is dtype
