"""torch_npu's own operators, `torch.ops.npu.*`: each one's schema, rule and gradient.

The rules serve a real torch_npu too. The stand-in also gets its values and shapes from them.
"""

from __future__ import annotations

from opgraph.pytorch.operation import Rule
from opgraph.pytorch.rules.npu import inference, layers, moe, quant, training, writes

OPERATORS = {
    operator.name: operator
    for family in (inference, layers, moe, quant, training, writes)
    for operator in family.OPERATORS
}
# As for ATen, an operator that writes its first argument has the key of the plain one.
RULES: dict[str, Rule] = {
    name.removesuffix("_"): operator.rule for name, operator in OPERATORS.items()
}
