"""Named sets of settings."""

from typing import Any

# DLSM as published: its Appendix D, with the objective of its authors' code.
PAPER = {
    "encoder": "paper",
    "published": True,
    "table": False,
    "input_width": 32,
    "hidden": (32, 64, 128),
    "ladder": (50, 100),
    "dimensions": 50,
    "concentration": 1.0,
    "dropout": 0.0,
    "layer_norm": False,
    "smoothing": 0,
    "hide_targets": False,
    "hidden_share": 1.0,
    "negative_weight": 1.0,
    "reverse_weight": 0.0,
    "source_share": 0.0,
    "target_power": 0.0,
    "kl_weight": 1.0,
    "learning_rate": 0.01,
    "weight_decay": 0.0,
    "table_rate": 0.05,
    "steps": 1000,
}
# LGVG as published, with the same objective. On an undirected graph DLSM's Eq. 7 is the GCN that it uses.
LGVG_PAPER = PAPER | {"input_width": 128, "hidden": (128, 64), "ladder": (64, 128), "steps": 500}

# DLSM's Table 7.
ABLATIONS: dict[str, dict[str, Any]] = {
    "positions-only": {"memberships": False, "factors": "none"},  # −S−Δ−Γ
    "no-factors": {"factors": "none"},  # −Δ−Γ
    "shared-factor": {"factors": "shared"},  # −Γ
    "no-memberships": {"memberships": False},  # −S
    "no-hierarchy": {"hierarchy": False},  # −HLSM
}
PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": PAPER,
    "lgvg-x": {"model": "lgvg", "side_information": True},
    "epm": {"model": "lgvg", "ladder": (128,), "link": "poisson"},
    **ABLATIONS,
}


def get_preset_settings(name: str, model: object) -> dict[str, Any]:
    """Return a preset's settings. `paper` is each model as published; the baselines take DLSM's settings."""
    return LGVG_PAPER if (name, model) == ("paper", "lgvg") else PRESETS[name]
