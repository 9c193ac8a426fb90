"""Writes the LLVM IR of kernels."""
