"""The kernels of mixture-of-experts layers."""

from opgraph.ascend.kernels.table import always_ai_core

always_ai_core(
    "MoeComputeExpertTokens MoeFinalizeRoutingV2 MoeGatingTopK MoeGatingTopKSoftmax MoeInitRouting"
    " MoeInitRoutingV2 MoeTokenPermute MoeTokenUnpermute",
    "{op}",
)
always_ai_core("MoeInitRoutingV3")
