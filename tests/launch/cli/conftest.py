import shutil

import pytest
from platformdirs import user_cache_path

from dlsm.launch.cli.main import main


@pytest.fixture(scope="package")
def original_project(tmp_path_factory):
    """A directory with input files and `run`, which was trained on them."""
    directory = tmp_path_factory.mktemp("project")
    edges = "".join(f"n{node}\tn{(node + step) % 30}\n" for node in range(30) for step in (1, 2, 7))
    (directory / "parts").mkdir()
    files = {
        "edges.tsv": edges,
        "parts/0.tsv": edges,
        "labels.csv": "id,label\n" + "".join(f"n{node},{node // 15}\n" for node in range(30)),
        "features.csv": "id,x\n" + "".join(f"n{node},{node % 3}\n" for node in range(30)),
        "new.tsv": "new\tn1\n",
        "new-features.csv": "id,x\nnew,1\n",
        "nodes.tsv": "n1\nn2\n",
    }
    for name, text in files.items():
        (directory / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        main(["prepare", "parts", "--labels=labels.csv", "--features=features.csv", "--out=graph"])
        main(["train", "graph", "--out=run", "--steps=20", "--table"])
    return directory


@pytest.fixture
def project(original_project, tmp_path, monkeypatch):
    """A copy of `original_project` that is the working directory and the home directory."""
    directory = shutil.copytree(original_project, tmp_path / "project")
    monkeypatch.chdir(directory)
    monkeypatch.setenv("XDG_CACHE_HOME", str(user_cache_path()))  # Libraries must not cache in the new home directory.
    monkeypatch.setenv("HOME", str(directory))
    return directory


@pytest.fixture
def get_error_message(project, capsys):
    """A function that runs a failing command, checks that it changes no file, and returns its one-line message."""

    def read_files():
        return {path: path.read_bytes() for path in project.rglob("*") if path.is_file()}

    def get_error_message(command_line):
        files = read_files()
        with pytest.raises(SystemExit) as exit_error:
            main(command_line.split())
        assert read_files() == files
        assert capsys.readouterr().out == ""
        assert "\n" not in exit_error.value.code
        return exit_error.value.code

    return get_error_message
