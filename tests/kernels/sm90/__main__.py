"""Compile every Triton kernel for sm_90 without a GPU, and print each one's resource usage as a JSON line."""

import importlib
import json
import pkgutil
import re
import subprocess
import tempfile
from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget

from dlsm.kernels.dispatch import Backend, use_backend
from tests.kernels import sm90


def install_compile_only_driver():
    target = GPUTarget("cuda", 90, 32)
    driver = SimpleNamespace(get_current_device=int, get_current_stream=int, get_current_target=lambda: target)
    triton.runtime.driver.set_active(driver)
    run = triton.JITFunction.run
    reported_hashes = set()

    def compile_kernel(function, *arguments, warmup, **options):
        compiled = run(function, *arguments, warmup=True, **options)
        if compiled.hash in reported_hashes:
            return
        reported_hashes.add(compiled.hash)
        with tempfile.NamedTemporaryFile() as cubin:
            cubin.write(compiled.asm["cubin"])
            cubin.flush()
            usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True)
        register_count, stack_bytes = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
        record = {
            "name": f"{function.fn.__module__}.{function.fn.__name__}",
            "register_count": register_count,
            "spill_bytes": stack_bytes,
            "shared_bytes": compiled.metadata.shared,
            "enable_fp_fusion": compiled.metadata.enable_fp_fusion,
        }
        print(json.dumps(record), flush=True)

    triton.JITFunction.run = compile_kernel


if __name__ == "__main__":
    install_compile_only_driver()
    with use_backend(Backend.TRITON):
        for module in pkgutil.iter_modules(sm90.__path__):
            if not module.name.startswith("_"):
                importlib.import_module(f"{sm90.__name__}.{module.name}").launch_kernels()
