import pytest

import opgraph as og
from tests.apis.harness import all_records


def test_every_api_has_a_record():
    assert list(all_records()) == og.apis()


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@pytest.mark.parametrize("api", all_records())
def test_values(api, backend):
    record = all_records()[api]
    for dtype in record.tested_dtypes():
        calls = list(record.calls(dtype))
        assert calls, f"no sample for {dtype}"
        for inputs, expected in calls:
            record.compare(og.call(api, *inputs, backend=backend), expected, inputs)
