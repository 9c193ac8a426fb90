"""What is in the modules of `torch_npu`. Each file's `CONTENTS` has the public names of one."""
