import numpy as np
import pytest

import dlsm
from dlsm.launch.cli.main import main
from tests.integration.names import EDGES, NAMES, write_pairs


@pytest.fixture(scope="session")
def named_run(tmp_path_factory):
    """A labeled DLSM run on a CSV file of ids that are easy to corrupt."""
    directory = tmp_path_factory.mktemp("named")
    labels = {name: f"<b>group {index // 20}</b>" for index, name in enumerate(NAMES)}
    edges = write_pairs(directory / "edges.csv", np.random.default_rng(0).permutation(EDGES))
    return dlsm.train(edges, directory / "run", labels=labels, steps=30, progress=False, device="cpu")


@pytest.fixture(scope="session", params=["dlsm", "lgvg", "vgae", "gravity"])
def any_run(request, tmp_path_factory):
    """A run of each model, on integer ids."""
    directory = tmp_path_factory.mktemp(request.param)
    return dlsm.train(EDGES, directory / "run", model=request.param, steps=20, progress=False, device="cpu")


@pytest.fixture
def command(capfd):
    """A function that runs the command line in this process and returns its standard output."""

    def run_command(*arguments):
        capfd.readouterr()
        main([str(argument) for argument in arguments])
        return capfd.readouterr().out

    return run_command
