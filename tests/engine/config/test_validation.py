import numpy as np
import pytest

from dlsm import DlsmError
from dlsm.engine.config.merge import merge_options
from dlsm.engine.config.resources import resolve_resources


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "Invalid `steps=0`: expected at least 1."),
        ({"steps": "3"}, "Invalid `steps='3'`: expected an integer, not str."),
        ({"steps": True}, "Invalid `steps=True`: expected an integer, not bool."),
        ({"ladder": [16, 5000]}, "Invalid `ladder=[16, 5000]`: expected at most 1,024."),
        ({"ladder": [16, 1.5]}, "Invalid `ladder=[16, 1.5]`: expected an integer, not float."),
        ({"ladder": []}, "Invalid `ladder=[]`: expected at least 1 value."),
        ({"ladder": "16"}, "Invalid `ladder='16'`: expected a list or an integer, not str."),
        ({"dropout": 1.5}, "Invalid `dropout=1.5`: expected at most 0.99."),
        ({"kl_weight": float("inf")}, "Invalid `kl_weight=inf`: expected a finite number."),
        ({"undirected": "false"}, "Invalid `undirected='false'`: expected a boolean, not str."),
        ({"device": "gpu"}, "Invalid `device='gpu'`: expected 'auto', 'cpu' or 'cuda'."),
        ({"stepz": 3}, "Unknown option 'stepz'; did you mean 'steps'?"),
    ],
)
def test_invalid_option_is_named_with_its_value(options, message):
    with pytest.raises(DlsmError) as error:
        merge_options(None, None, options)
    assert str(error.value) == message


def test_keywords_override_the_file_and_the_file_overrides_the_preset(tmp_path):
    path = tmp_path / "options.toml"
    path.write_text('preset = "paper"\nlearning-rate = 0.5\nsteps = 7\nundirected = true\n')
    merged = merge_options(None, path, {"learning_rate": np.float32(0.25), "hidden": 8})
    settings = {name: merged.settings[name] for name in ("learning_rate", "steps", "dimensions", "hidden")}
    assert settings == {"learning_rate": 0.25, "steps": 7, "dimensions": 50, "hidden": [8]}
    assert merged.graph_options["undirected"] is True


@pytest.mark.parametrize(("workers", "expected"), [(3, (3, 3)), ("3", (3, 3)), ("2:8", (2, 8)), ((2, 8), (2, 8))])
def test_workers_are_a_count_or_a_range(workers, expected):
    resources = resolve_resources(workers=workers)
    assert (resources.min_workers, resources.max_workers) == expected


@pytest.mark.parametrize("workers", [0, -1, 1.5, True, None, "", "two", "0:2", "4:2", "1:", "1:2:3", (1,), 5000])
def test_invalid_workers_are_refused(workers):
    with pytest.raises(DlsmError, match="Invalid `workers="):
        resolve_resources(workers=workers)
