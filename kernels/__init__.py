"""Numerical operations on tensors and arrays, without configuration, files or collectives.

An operation is a package: `ops.py` checks arguments, selects a backend and defines the autograd function;
`reference.py` is plain torch, `cpu.py` numba and `gpu.py` Triton; `formulas.py` holds the math that both compile.
"""
