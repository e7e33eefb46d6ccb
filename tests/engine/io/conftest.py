import itertools

import pytest

from dlsm.engine.io.prepare import prepare


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes to a file, without translating line ends."""

    def write_content(content, name="edges.txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_content


@pytest.fixture
def load_graph(tmp_path):
    """Return a function that prepares a source in a new directory."""
    numbers = itertools.count()
    return lambda source, /, **options: prepare(source, tmp_path / f"graph{next(numbers)}", options)
