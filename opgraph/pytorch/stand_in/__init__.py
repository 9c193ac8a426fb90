"""A stand-in for torch_npu, which runs on the CPU and is gone when its `with` block ends."""
