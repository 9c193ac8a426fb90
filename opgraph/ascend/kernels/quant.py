"""The kernels of quantization, and of quantized and grouped products."""

from opgraph.ascend.kernels.table import always_ai_core, row

_ANY = "any int4"

row("Quantize", "any", ai_cpu=None)
row("AscendQuantV2", "floats", ai_core="{op}Aicore_{op}", ai_cpu=None)
always_ai_core("DynamicQuant DynamicQuantV2 FakeQuantAffineCachemask")
row("QuantBatchMatmulV3 QuantBatchMatmulV4", _ANY, ai_core="{op}_{op}", ai_cpu=None)
row("WeightQuantBatchMatmulV2 GroupedMatmul", _ANY, ai_core="{op}_{op}", ai_cpu=None)
