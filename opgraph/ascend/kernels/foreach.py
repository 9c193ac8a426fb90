"""The Foreach ops and the optimizers. None has a kernel for AI CPU."""

from opgraph.ascend.kernels.table import always_ai_core
from opgraph.lowering.frames.foreach import is_generated
from opgraph.lowering.registry import all_apis

_CALL_THEIR_V2 = ("aclnnForeachAddList", "aclnnForeachAddcdivScalar", "aclnnForeachDivScalar")

# The op that each Foreach API launches.
FOREACH_OPS = {
    name: name.removeprefix("aclnn") + ("V2" if name in _CALL_THEIR_V2 else "")
    for name, api in all_apis().items()
    if api.family == "foreach"
}

for _op in set(FOREACH_OPS.values()):
    _kernel = _op if is_generated(f"aclnn{_op}") else f"{_op}_{_op.removesuffix('V2')}"
    always_ai_core(_op, _kernel)

always_ai_core("ApplyAdamWV2 FusedSgd")
always_ai_core("AmpUpdateScale", "{op}")
