import zlib

import numpy as np
import pytest

import opgraph as og
from opgraph.ir import dtypes as dt
from opgraph.ir.structure import leaves
from opgraph.lowering.registry import all_apis
from tests.apis.harness import all_records
from tests.arrays import widened


def test_every_api_has_a_record():
    assert list(all_records()) == og.apis()


def holds_special_values(inputs):
    for array in leaves(inputs):
        if isinstance(array, np.ndarray) and array.size > 1:
            dtype = dt.as_dtype(array.dtype)
            extreme = array >= min(dtype.max, 2**63 - 1) if dtype.is_integer else False
            if np.any(extreme | ~np.isfinite(widened(array))):
                return True
    return False


@pytest.mark.parametrize("api", all_records())
def test_values(api, freeze_heap):
    """`numpy` runs every sample in every dtype.

    On `cpu` each layout costs a compile. There every dtype runs the special values, and the dtypes
    take turns at the rest. The first sample is also run by float32, and by a dtype without those.
    """
    freeze_heap()
    record = all_records()[api]
    dtypes = record.tested_dtypes()
    first_turn = zlib.crc32((all_apis()[api].twin_of or all_apis()[api]).name.encode())
    for turn, dtype in enumerate(dtypes, first_turn):
        calls = list(record.calls(dtype))
        assert calls, f"no sample for {dtype}"
        always = {index for index, (inputs, _) in enumerate(calls) if holds_special_values(inputs)}
        if dtype is dt.float32 or not always:
            always.add(0)
        for index, (inputs, expected) in enumerate(calls):
            on_cpu = index in always or (index - turn) % len(dtypes) == 0
            for backend in ("numpy", "cpu") if on_cpu else ("numpy",):
                actual = og.call(api, *record.unshared(inputs), backend=backend)
                record.compare(actual, expected, inputs, backend)
