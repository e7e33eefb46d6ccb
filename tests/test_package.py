import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SOURCE_DIRECTORIES = ("engine", "kernels", "launch")


# Without a flag, `build` makes the wheel from the sdist. With --wheel it uses the checkout, as for a git URL.
@pytest.mark.parametrize("flags", [[], ["--wheel"]], ids=["sdist", "checkout"])
def test_wheel_holds_every_source_file_under_dlsm(flags, tmp_path):
    for name in ("dlsm", *SOURCE_DIRECTORIES):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, tmp_path)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", *flags, tmp_path], check=True, capture_output=True)
    with zipfile.ZipFile(*tmp_path.glob("dist/*.whl")) as wheel:
        packed_names = {name for name in wheel.namelist() if ".dist-info/" not in name}
    source_files = [path for name in SOURCE_DIRECTORIES for path in (tmp_path / name).rglob("*") if path.is_file()]
    expected_names = {f"dlsm/{path.relative_to(tmp_path)}" for path in source_files}
    assert packed_names == expected_names | {"dlsm/__init__.py", "dlsm/__main__.py", "dlsm/py.typed"}
