"""The wait policy of idle OpenMP threads. Importing this module loads no OpenMP runtime."""

import os

# Long enough to bridge consecutive parallel regions of one step, and far shorter than a scheduler time slice.
IDLE_SPIN_LIMITS = {
    "GOMP_SPINCOUNT": "20000",  # GNU OpenMP, in iterations of about 20 ns; its default is 300,000.
    "KMP_BLOCKTIME": "0",  # LLVM and Intel OpenMP, in milliseconds; their default is 200.
}


def limit_idle_spinning() -> None:
    """Make idle OpenMP threads sleep after a short spin, so that concurrent processes can use their cores.

    A runtime reads these variables when it is loaded: call this before importing torch or running a numba kernel.
    Variables that are already set are kept, and nothing is set if `OMP_WAIT_POLICY` is.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        for name, value in IDLE_SPIN_LIMITS.items():
            os.environ.setdefault(name, value)
