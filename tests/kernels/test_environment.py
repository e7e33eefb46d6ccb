"""The compilation cache and the OpenMP wait policy."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor, wait
from types import SimpleNamespace

import pytest
from filelock import FileLock

from dlsm.kernels.compiler.numba_internals import serialize_compilation
from dlsm.kernels.compiler.numba_jit import CACHE_DIRECTORY, KERNELS_DIRECTORY, compute_cache_key
from dlsm.kernels.csr.cpu import find_edge_offsets_kernel
from dlsm.kernels.openmp import IDLE_SPIN_LIMITS, limit_idle_spinning


@pytest.mark.parametrize(
    ("kernel_file", "edited_file", "changes_key"),
    [
        ("linear/cpu.py", "compiler/numba_jit.py", True),
        ("topk/cpu.py", "decoder/cpu_pairs.py", True),
        ("topk/cpu.py", "csr/search.py", True),
        ("sampling/cpu.py", "types.py", True),
        ("weibull_layer/cpu.py", "random.py", True),
        ("linear/cpu.py", "gibbs/cpu.py", False),
    ],
)
def test_the_cache_key_covers_transitive_imports(kernel_file, edited_file, changes_key, tmp_path):
    directory = shutil.copytree(KERNELS_DIRECTORY, tmp_path / "kernels", ignore=shutil.ignore_patterns("__pycache__"))
    original_key = compute_cache_key(directory / kernel_file, directory)
    with (directory / edited_file).open("a") as file:
        file.write("CONSTANT = 1\n")
    assert (compute_cache_key(directory / kernel_file, directory) != original_key) == changes_key


def test_the_cache_path_does_not_depend_on_the_location_of_the_source():
    expected_path = CACHE_DIRECTORY / compute_cache_key(KERNELS_DIRECTORY / "csr" / "cpu.py")
    assert expected_path.samefile(find_edge_offsets_kernel.stats.cache_path)


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, IDLE_SPIN_LIMITS),
        ({"GOMP_SPINCOUNT": "7"}, IDLE_SPIN_LIMITS | {"GOMP_SPINCOUNT": "7"}),
        ({"OMP_WAIT_POLICY": "ACTIVE"}, {"OMP_WAIT_POLICY": "ACTIVE"}),
    ],
)
def test_spin_limits_never_override_the_users_variables(environment, expected, monkeypatch):
    actual = dict(environment)
    monkeypatch.setattr(os, "environ", actual)
    limit_idle_spinning()
    assert actual == expected


def test_compilation_waits_for_another_process_that_holds_the_lock(tmp_path):
    lock_path = tmp_path / "kernel.lock"
    dispatcher = SimpleNamespace(compile=lambda signature: signature)
    serialize_compilation(dispatcher, lock_path)
    with ThreadPoolExecutor(1) as executor:
        with FileLock(lock_path):
            result = executor.submit(dispatcher.compile, "signature")
            assert not wait([result], 0.1).done
        assert result.result() == "signature"
