"""Views, reductions, scans, gathers and writes, mixed and grouped at random."""

from tests.cpu.graphs import LARGE, RandomProgram, assert_matches_numpy


def test_small_programs_match_numpy(each_processor):
    for seed in range(200 if each_processor == "native" else 30):
        program = RandomProgram(seed)
        assert_matches_numpy(program.grouped(), program.arrays, f"seed {seed}")


def test_large_programs_match_numpy(each_processor):
    for seed in range(70 if each_processor == "native" else 12):
        program = RandomProgram(seed, **LARGE)
        assert_matches_numpy(program.grouped(), program.arrays, f"seed {seed}")
