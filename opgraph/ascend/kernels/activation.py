"""The kernels of activations and softmax."""

from opgraph.ascend.kernels.table import always_ai_core, row

always_ai_core(
    "CeluV2 Gelu GeluV2 HardSigmoid HardSwish LogSoftmaxGrad Relu SoftmaxGrad SoftplusV2 Tanh"
)
row("Elu Sigmoid", "floats")
always_ai_core("Glu", "Glu_GLU")
row("HardShrink LogSigmoid PRelu SoftShrink", "floats", ai_cpu=None)
row("LeakyRelu", "floats", ai_core="LeakyReluAICore_LeakyRelu", ai_cpu="LeakyReluAICpu_LeakyRelu")
row(
    "LogSoftmaxV2",
    "floats",
    ai_core="LogSoftmaxAiCore_LogSoftmaxV2",
    ai_cpu="LogSoftmaxAiCpu_LogSoftmaxV2",
)
row("Mish Selu", "any", ai_cpu=None)
row("SoftmaxV2", "floats", ai_core="SoftmaxAiCore_SoftmaxV2", ai_cpu="SoftmaxAiCpu_SoftmaxV2")
always_ai_core("Swish", "SiluAiCore_Swish")
always_ai_core("Threshold", "Threshold_ThresholdV2")
always_ai_core("Logit", "{op}")
