"""A user's error gets a one-line message and a non-zero exit status, and changes no file."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

INVALID_FILES = {
    "empty.tsv": "",
    "bad.tsv": "1\t2\n2\t3\n4\n5\t6\n",
    "unknown.tsv": "n1\tn2\nn1\tstranger\n",
    "typo.toml": "learning_rat = 0.1\n",
    "broken.toml": "steps = = 3\n",
    "string.toml": 'undirected = "false"\n',
    "all-nodes.txt": "".join(f"n{node}\n" for node in range(30)),
}


@pytest.mark.parametrize(
    ("command_line", "expected_words"),
    [
        ("train missing.tsv --out new", ["missing.tsv"]),
        ("train empty.tsv --out new", ["empty.tsv"]),
        ("train bad.tsv --out new", ["bad.tsv", "line 3"]),
        ("train edges.tsv --nodes all-nodes.txt --features short.npy --out new", ["short.npy", "7", "30"]),
        ("train edges.tsv --out parts", ["parts", "--out"]),
        ("train edges.tsv --out edges.tsv", ["edges.tsv", "--out"]),
        ("train edges.tsv --out=", ["location ''"]),
        ("train graph --out run --steps 5", ["--steps 20", "--overwrite"]),
        ("train edges.tsv --out new --config typo.toml", ["learning_rat", "learning_rate"]),
        ("train edges.tsv --out new --config broken.toml", ["--config broken.toml", "line 1"]),
        ("train edges.tsv --out new --config string.toml", ["--undirected false", "a boolean"]),
        ("train edges.tsv --out new --preset nothing", ["--preset nothing", "paper"]),
        ("train edges.tsv --out new --steps 0", ["--steps 0", "at least 1"]),
        ("train edges.tsv --out new --steps x", ["--steps", "'x'"]),
        ("train edges.tsv --out new --ladder 16,x", ["--ladder", "'16,x'"]),
        ("train edges.tsv --out new --dimensions 999", ["--dimensions 999", "256"]),
        ("train edges.tsv --out new --model lgvg --dimensions 8", ["--dimensions 8", "--model lgvg"]),
        ("train edges.tsv --out new --stepz 3", ["--stepz"]),
        ("train edges.tsv --out new --device cuda", ["--device cpu"]),
        ("prepare edges.tsv --out parts", ["parts", "--out"]),
        ("score run unknown.tsv", ["unknown.tsv", "line 2", "stranger"]),
        ("score parts edges.tsv", ["parts", "not a dlsm run"]),
        ("recommend run -k 0", ["-k 0", "at least 1"]),
        ("export run out.xlsx", [".parquet"]),
        ("export run out.npz --workers 2", ["--workers 2", ".parquet"]),
    ],
)
def test_error_message_names_the_cause(command_line, expected_words, get_error_message, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for name, text in INVALID_FILES.items():
        Path(name).write_text(text)
    np.save("short.npy", np.ones((7, 2)))
    message = get_error_message(command_line)
    assert all(word in message for word in expected_words), message


def test_error_goes_to_standard_error_without_a_traceback(tmp_path):
    process = subprocess.run([sys.executable, "-m", "dlsm", "evaluate", tmp_path], capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stdout == ""
    assert process.stderr.count("\n") == 1
