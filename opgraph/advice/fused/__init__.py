"""The table of what torch_npu has fused: each row is a pattern of calls, and what replaces it."""

from opgraph.advice.fused import attention, gates, norms, rotary

FUSIONS = (*norms.FUSIONS, *gates.FUSIONS, *rotary.FUSIONS, *attention.FUSIONS)
