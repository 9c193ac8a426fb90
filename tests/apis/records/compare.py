import torch

from tests.apis.harness import elementwise, record

record("aclnnGtTensor", torch.gt, elementwise(2))
