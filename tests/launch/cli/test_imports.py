import subprocess
import sys

import pytest

import dlsm
from tests.support.models import train_model

SCRIPT = "import sys; from dlsm.launch.cli.main import main; main(sys.argv[1:]); sys.exit('torch' in sys.modules)"


def test_score_does_not_import_torch_and_agrees_with_recommend(tmp_path):
    train_model(tmp_path / "run", steps=2)
    (expected,) = dlsm.load(tmp_path / "run").recommend(0, 1, scorer="embedding").to_pylist()
    pairs_path = tmp_path / "pairs.tsv"
    pairs_path.write_text(f"0\t{expected['target']}\n")
    output = subprocess.check_output([sys.executable, "-c", SCRIPT, "score", tmp_path / "run", pairs_path], text=True)
    assert float(output.split()[-1]) == pytest.approx(expected["score"], rel=1e-6)
