"""The kernels of random draws. Only the 910B has the random-number unit, DSA."""

from __future__ import annotations

from opgraph.ascend.chips import Core
from opgraph.ascend.kernels.table import Choice, Request, always_ai_core, row, rule

_ON_DSA = ("DSAGenBitMask", "DSARandomNormal", "DSARandomUniform")
for _op in _ON_DSA:
    row(f"{_op} {_op}Tensor", "", ai_core=f"{{op}}_{_op}", ai_cpu=None)


@rule(*_ON_DSA, *[f"{op}Tensor" for op in _ON_DSA])
def on_dsa(request: Request) -> Choice:
    return Choice(core=Core.DSA)


row("DropoutDoMask", "floats", ai_core="{op}AiCore_DropOutDoMask", ai_cpu="{op}AiCpu_DropOutDoMask")
row("StatelessDropoutGenMask", "", ai_cpu="{op}AiCpu_StatelessDropOutGenMask")
row(
    "StatelessDropoutGenMask",
    "any",
    chips="950",
    ai_core="{op}AiCore_StatelessDropOutGenMask",
    ai_cpu=None,
)
row("StatelessBernoulli StatelessRandomNormalV2", "", on={"950": "floats"}, by=-1)
row("StatelessRandomUniformV2", "")
row("StatelessRandomUniformV2", "any", chips="950", ai_cpu=None)
row("StatelessRandperm", "", on={"950": "floats i8 i16 i32 i64 u8"}, by=-1)
row("StatelessRandomNormalV3 StatelessRandomUniformV3", "any", ai_cpu=None)
always_ai_core("StatelessExponential StatelessSampleMultinomial")
row("StatelessNormal StatelessRandom StatelessUniform", "any", ai_cpu=None)
row(
    "MultinomialWithReplacement MultinomialWithReplacementTensor",
    "",
    ai_cpu="MultinomialWithReplacementAiCpu_MultinomialWithReplacement",
)
row("SimThreadExponential", "floats", ai_core="{op}", ai_cpu=None, by=-1)
