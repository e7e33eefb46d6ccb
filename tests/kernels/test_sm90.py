import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MAX_SHARED_BYTES = 227 * 1024  # Per thread block on sm_90.
# The masked, resident block loss uses all 255 registers. On Triton 3.9 one of its variants spills; on 3.6 none does.
KNOWN_SPILLS = [("dlsm.kernels.decoder.gpu_block._block_side_kernel", 64)]


@pytest.mark.triton
def test_every_kernel_compiles_for_sm_90_within_its_resource_limits():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    environment["TRITON_DEFAULT_FP_FUSION"] = "0"  # The default from Triton 3.10.
    output = subprocess.check_output([sys.executable, "-m", "tests.kernels.sm90"], cwd=ROOT, env=environment)
    records = [json.loads(line) for line in output.splitlines()]
    expected_names = {
        f"dlsm.kernels.{path.parent.name}.{path.stem}.{name}"
        for path in ROOT.glob("kernels/*/*.py")
        for name in re.findall(r"^@triton\.jit.*\ndef (\w+_kernel)\(", path.read_text(), re.MULTILINE)
    }
    assert expected_names
    assert expected_names <= {record["name"] for record in records}
    assert all(record["enable_fp_fusion"] for record in records)
    assert max(record["shared_bytes"] for record in records) <= MAX_SHARED_BYTES
    assert [(record["name"], record["spill_bytes"]) for record in records if record["spill_bytes"]] in (
        [],
        KNOWN_SPILLS,
    )
