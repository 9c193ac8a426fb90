import torch

from tests.apis.harness import elementwise, record

aten = torch.ops.aten

record("aclnnHardsigmoidBackward", aten.hardsigmoid_backward, elementwise(2, broadcasts=False))
