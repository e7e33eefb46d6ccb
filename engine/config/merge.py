"""Merging of a preset, a TOML file and directly given options."""

import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from dlsm.engine.config.options import GraphOptions, ResourceOptions, RunSettings, get_options
from dlsm.engine.config.presets import PRESETS, get_preset_settings
from dlsm.engine.config.resources import ResourceConfig, resolve_resources
from dlsm.engine.config.validation import check_option_names, validate_options
from dlsm.engine.errors import DlsmError


class MergedOptions(NamedTuple):
    """The validated options of a training command."""

    graph_options: GraphOptions
    settings: RunSettings
    resources: ResourceConfig
    explicit_names: frozenset[str]  # Options that the user or a model-specific preset set.


def merge_options(preset: str | None, config: str | PathLike | None, overrides: Mapping[str, Any]) -> MergedOptions:
    """Merge and validate options. `overrides` take precedence over the TOML file `config`, and that over `preset`."""
    file_options: dict[str, Any] = {}
    if config is not None:
        try:
            file_options = tomllib.loads(Path(config).expanduser().read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise DlsmError(f"Cannot read `config={str(config)!r}` ({error}); expected a TOML file.") from None
    file_preset = file_options.pop("preset", "default")
    preset = str(preset or file_preset)
    if preset not in PRESETS:
        raise DlsmError(f"Invalid `preset={preset!r}`: expected one of {', '.join(PRESETS)}.")
    user_options = {name.replace("-", "_"): value for name, value in [*file_options.items(), *overrides.items()]}
    values = get_preset_settings(preset, user_options.get("model")) | user_options
    groups = GraphOptions, RunSettings, ResourceOptions
    check_option_names(values, [name for group in groups for name in get_options(group)])

    def select_values(group: type) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name in get_options(group)}

    settings = validate_options(RunSettings, select_values(RunSettings))
    for name in "hidden", "ladder":
        if (widths := settings[name]) is not None:
            settings[name] = [widths] if isinstance(widths, int) else list(widths)
    return MergedOptions(
        validate_options(GraphOptions, select_values(GraphOptions)),
        settings,
        resolve_resources(**select_values(ResourceOptions)),
        frozenset(user_options if preset == "paper" else values),
    )
