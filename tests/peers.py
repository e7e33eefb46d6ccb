"""Marks for tests that need a package which is not on PyPI."""

from importlib.util import find_spec

import pytest

needs_pyg_lib = pytest.mark.skipif(not find_spec("pyg_lib"), reason="needs pyg-lib; .ci/pyg-lib runs this")
