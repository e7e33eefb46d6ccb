"""With any one file of a run missing or truncated, a command either names that file or gives the usual result."""

from pathlib import Path

import pytest

from dlsm.launch.cli.main import main

COMMAND_LINES = [
    "evaluate run",
    "score run edges.tsv",
    "recommend run --node n1",
    "similar run --node n1",
    "export run out.tsv",
    "embed run new.tsv --features new-features.csv --out out.tsv",
    "communities run",
    "influence run --node n1",
    "report run --out out.html",
    "train graph --out run --steps 20 --table --json",
]
DAMAGES = {"missing": None, "empty": 0, "half": 0.5}


def run_command(command_line, capfd):
    """Return the standard output and the written files."""
    for name in "out.tsv", "out.html":
        Path(name).write_text("")
    capfd.readouterr()
    main(command_line.split())
    return capfd.readouterr().out, Path("out.tsv").read_text(), Path("out.html").read_text()


@pytest.mark.parametrize("command_line", COMMAND_LINES, ids=lambda line: line.split()[0])
def test_damaged_file_is_named_or_has_no_effect(command_line, project, capfd, caplog):
    expected = run_command(command_line, capfd)
    failures = []
    for path in sorted(filter(Path.is_file, Path("run").rglob("*"))):
        content = path.read_bytes()
        for damage, kept_fraction in DAMAGES.items():
            path.unlink(missing_ok=True)  # Files may be hard links, and earlier commands may still map them.
            if kept_fraction is not None:
                path.write_bytes(content[: int(len(content) * kept_fraction)])
            caplog.clear()
            try:
                is_unchanged = run_command(command_line, capfd) == expected
                if is_unchanged and damage == "missing":
                    break  # The command does not read this file.
                if not is_unchanged and str(path) not in caplog.text:  # The report omits a section, with a warning.
                    failures.append(f"{path} {damage}: another result")
            except SystemExit as error:
                if str(path) not in error.code:
                    failures.append(f"{path} {damage}: {error.code}")
            except Exception as error:
                failures.append(f"{path} {damage}: {error!r}")
        path.unlink(missing_ok=True)
        path.write_bytes(content)
    assert not failures, "\n".join(failures)
