"""The kernels of activations' gradients."""

from opgraph.ascend.kernels.table import always_ai_core, row

always_ai_core(
    "EluGradV2 HardShrinkGrad HardSigmoidGrad HardSwishGrad HardSwishGradV2 HardtanhGrad"
    " MishGrad PReluGradReduce PReluGradUpdate ReluGrad SoftShrinkGrad SoftplusV2Grad"
    " ThresholdGradV2D"
)
row("GeluGrad GeluGradV2 LogSigmoidGrad", "floats", ai_cpu=None)
always_ai_core("GluGrad", "GluGrad_GLUGrad")
row("LeakyReluGrad TanhGrad", "floats", ai_core="{op}AICore_{op}", ai_cpu="{op}AICpu_{op}")
always_ai_core("MishGradWithTanhX", "MishGradWithTanhX_MishGrad")
row("SeluGrad SiluGrad SwishGrad", "any", ai_cpu=None)
row("SigmoidGrad", "floats")
always_ai_core("LogitGrad", "{op}")
