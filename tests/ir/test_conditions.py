import pytest

from opgraph.ir.conditions import holds


@pytest.mark.parametrize(("size", "expected"), [(0, True), (3, False), (4, True)])
def test_a_condition_stops_once_it_is_decided(size, expected):
    assert holds("N == 0 or 8 % N == 0", {"N": size}) is expected
