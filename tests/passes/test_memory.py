import itertools

from hypothesis import given
from hypothesis import strategies as st

from opgraph.passes.memory import assign_offsets

lifetimes = st.tuples(st.integers(0, 300), st.integers(0, 12), st.integers(0, 5))


@given(st.lists(lifetimes, max_size=30), st.sampled_from([1, 16, 64]))
def test_buffers_that_live_together_share_no_byte(drawn, alignment):
    buffers = [(size, first, first + length) for size, first, length in drawn]
    offsets, total = assign_offsets(buffers, alignment)
    placed = [(o, o + size, a, b) for o, (size, a, b) in zip(offsets, buffers, strict=True) if size]
    assert all(start % alignment == 0 and end <= total for start, end, _, _ in placed)
    for (start, end, first, last), other in itertools.combinations(placed, 2):
        assert end <= other[0] or other[1] <= start or last < other[2] or other[3] < first


def test_a_chain_needs_room_for_two():
    assert assign_offsets([(1000, step, step + 1) for step in range(50)])[1] == 2048


def test_neighbouring_gaps_join():
    assert assign_offsets([(64, 0, 0), (64, 0, 0), (64, 0, 0), (192, 1, 1)])[1] == 192
