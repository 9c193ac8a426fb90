import torch

from tests.apis.harness import elementwise, record
from tests.apis.pairs import on_numbers, tensor_and_scalar, tensors

for stem in "And", "Or", "Xor":
    bitwise = on_numbers(getattr(torch, f"bitwise_{stem.lower()}"))
    record(f"aclnnLogical{stem}", getattr(torch, f"logical_{stem.lower()}"), tensors())
    record(f"aclnnBitwise{stem}Tensor", bitwise, tensors(high=100))
    record(f"aclnnBitwise{stem}Scalar", bitwise, tensor_and_scalar(high=100))
record("aclnnBitwiseAndTensorOut", torch.bitwise_and, tensors(high=100))
record("aclnnLogicalNot", torch.logical_not, elementwise())
record("aclnnBitwiseNot", torch.bitwise_not, elementwise())
record("aclnnLeftShift", torch.bitwise_left_shift, tensors(high=70))
record("aclnnLeftShifts", on_numbers(torch.bitwise_left_shift), tensor_and_scalar(high=100))
record("aclnnRightShift", torch.bitwise_right_shift, tensors(high=70))
