"""Compilation of kernels and formulas by numba and Triton."""
