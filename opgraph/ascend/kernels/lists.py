"""Ops that make one tensor from a list."""

from opgraph.ascend.kernels.table import always_ai_core

always_ai_core("AccumulateNV2 ChunkCat")
