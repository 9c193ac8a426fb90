"""Any API at any size, between other calls: fusion, strides and threads must change no bit.

A seed picks the APIs in turn. As a command, it gives each a tensor of 2^11 to 2^19 elements,
compares `cpu` with `numpy` in poisoned memory, and fails for an API that it cannot scale:

    python -m tests.apis.test_in_programs --count 4050  # six times each; by default, once
"""

import random
import re

import numpy as np
import pytest

import opgraph as og
from opgraph import aclnn
from opgraph.ir import dtypes as dt
from opgraph.ir.structure import map_leaves, present_leaves
from tests.apis.harness import all_records
from tests.apis.scaled_calls import on_arrays, scaled_call
from tests.arrays import LAYOUTS, assert_same_bits, laid_out, widened
from tests.poison import poison_memory
from tests.programs import check_seeds, seed_parser

SMALL, MID_SIZED = (2**3, 2**13), (2**11, 2**19)
SCALABLE = [api for api in og.apis() if api != "aclnnAmpUpdateScale"]  # it takes single numbers
BEFORE = [
    lambda x: x,
    lambda x: aclnn.cast(x, x.dtype),
    lambda x: aclnn.cast(x.T, x.dtype).T,
    lambda x: aclnn.s_where(np.ones(x.shape[-1:], bool), x, x),
]
AFTER = [
    lambda y: y,
    lambda y: aclnn.cast(y.T, "float32"),
    lambda y: aclnn.reduce_sum(aclnn.cast(y, "float32"), [-1]),
    lambda y: aclnn.amax(aclnn.cast(y, "float32"), [0]),
    lambda y: aclnn.softmax(aclnn.cast(y, "float32"), -1),
    lambda y: aclnn.cumsum(aclnn.cast(y.reshape(-1)[::3], "float32"), 0),
]


def check(seed, sizes=MID_SIZED):
    chance, record = random.Random(seed), all_records()[SCALABLE[seed % len(SCALABLE)]]
    inputs, references = scaled_call(record, chance, *sizes)
    note = f"seed {seed}: {record.api}{on_arrays(og.spec, inputs)}"
    for got, wanted in zip(
        present_leaves(og.call(record.api, *on_arrays(np.copy, inputs))), references, strict=True
    ):
        precision = dt.as_dtype(wanted.dtype).precision
        got, wanted = widened(got), widened(wanted)
        tolerance = precision and 4 * 2.0**-precision + 2e-5
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0) if precision else 0
        np.testing.assert_allclose(got, wanted, tolerance, tolerance * scale, err_msg=note)

    before, after, layouts = chance.choice(BEFORE), chance.choice(AFTER), LAYOUTS
    if re.search("(Grouped|Quant.*)Matmul", record.api):  # a transposed factor means another call
        before, layouts = BEFORE[1], [layout for layout in LAYOUTS if layout != "transposed"]
    if record.api == "aclnnNpuFormatCast":  # the other calls take no tiled format
        after = AFTER[0]

    def program(*given):
        prepared = map_leaves(lambda x: before(x) if getattr(x, "shape", ()) else x, given)
        results = present_leaves(og.call(record.api, *prepared))
        pairs = zip(results, references, strict=True)  # a traced size may be known only by name
        return [after(y) if known.size and known.shape else y for y, known in pairs]

    threads = og.get_num_threads()
    try:
        og.set_num_threads(1)
        expected = program(*on_arrays(np.copy, inputs))
        og.set_num_threads(3)
        fused = og.jit(program)(*on_arrays(lambda x: laid_out(x, chance.choice(layouts)), inputs))
    finally:
        og.set_num_threads(threads)
    for got, wanted in zip(fused, expected, strict=True):
        assert_same_bits(got, wanted, note)


@pytest.mark.parametrize("seed", range(0, len(SCALABLE), 6))
def test_an_api_between_other_calls(seed):
    check(seed, SMALL if seed % 4 else MID_SIZED)


if __name__ == "__main__":
    poison_memory()
    parser = seed_parser("Check every API at a mid size against numpy.")
    parser.set_defaults(count=len(SCALABLE))
    check_seeds(check, parser.parse_args())
