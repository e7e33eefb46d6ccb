"""The resolved configuration of a run. Each field takes its value from one flat option."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from dlsm.engine.config.options import EncoderName, ModelName, SamplerBackendName, SamplerName

# What a run of the first release did, for the settings that its plan lacks.
FIRST_RELEASE_PLAN = {
    "standardize_features": False,
    "auxiliary_features": False,
    "hide_reverse": False,
    "visible_share": 0.0,
    "window_edges": 19.2,
    "ranker": False,
    "softmax_share": 0.0,
    "reciprocal_weight": 0.0,
    "source_power": 0.0,
    "store_gates": True,
}


def from_option(name: str) -> Any:
    """Declare a field whose documented option has another name than the field."""
    return field(metadata={"option": name})


@dataclass(frozen=True, kw_only=True)
class EncoderConfig:
    """The embedding table, the feature projection and the graph layers."""

    layer_type: EncoderName = from_option("encoder")
    use_embedding_table: bool = from_option("table")
    input_dim: int = from_option("input_width")
    hidden_dims: tuple[int, ...] = from_option("hidden")
    dropout: float
    feature_dropout: float
    standardize_features: bool
    auxiliary_features: bool
    layer_norm: bool
    use_paper_architecture: bool = from_option("published")


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The latent model. Each model's module adds its own fields in a subclass."""

    name: ModelName = from_option("model")
    use_paper_architecture: bool = from_option("published")


@dataclass(frozen=True, kw_only=True)
class SamplerConfig:
    """The composition of a batch."""

    name: SamplerName = from_option("sampler")
    backend: SamplerBackendName = from_option("sampler_backend")
    batch_edge_count: int = from_option("batch_edges")
    fanout: int
    window_edge_count: float = from_option("window_edges")
    edge_mask_fraction: float = from_option("hidden_share")
    mask_targets: bool = from_option("hide_targets")
    mask_reverse_edges: bool = from_option("hide_reverse")
    visible_target_fraction: float = from_option("visible_share")
    negative_count: int = from_option("negatives")


@dataclass(frozen=True, kw_only=True)
class LossConfig:
    """The weights of the objective's terms."""

    negative_weight: float
    reverse_weight: float
    kl_weight: float
    source_degree_fraction: float = from_option("source_share")
    target_degree_exponent: float = from_option("target_power")
    softmax_fraction: float = from_option("softmax_share")
    reciprocal_weight: float
    source_degree_exponent: float = from_option("source_power")

    @property
    def calibration_count(self) -> float:
        """With a softmax, how many of a node's random non-edges are pooled into one term of the cross-entropy."""
        return max(1.0, self.negative_weight)


@dataclass(frozen=True, kw_only=True)
class OptimizerConfig:
    """Peak learning rates and weight decay."""

    learning_rate: float
    embedding_learning_rate: float = from_option("table_rate")
    weight_decay: float


@dataclass(frozen=True, kw_only=True)
class InitializationConfig:
    """The initial values of the embedding table and the feature projection."""

    smoothing_iteration_count: int = from_option("smoothing")
    use_svd: bool = from_option("principal_start")


@dataclass(frozen=True, kw_only=True)
class ScheduleConfig:
    """The length of training. `max_seconds` is None if there is no time limit."""

    step_count: int = from_option("steps")
    max_seconds: float | None
    validation_count: int = from_option("validations")
    patience: int


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """Everything that determines the result of training on a given graph."""

    seed: int
    use_ranker: bool = from_option("ranker")
    encoder: EncoderConfig
    model: ModelConfig
    sampler: SamplerConfig
    loss: LossConfig
    optimizer: OptimizerConfig
    initialization: InitializationConfig
    schedule: ScheduleConfig


def build_config(plan: Mapping[str, Any], model_config_type: type[ModelConfig]) -> TrainingConfig:
    """Build the nested configuration from `plan`, the flat resolved settings that `run.json` stores."""

    plan = {**FIRST_RELEASE_PLAN, **plan}

    def build_section(section_type: Any) -> Any:
        values = {}
        for section_field in fields(section_type):
            if section_field.type is ModelConfig:
                value = build_section(model_config_type)
            elif is_dataclass(section_field.type):
                value = build_section(section_field.type)
            else:
                value = plan[section_field.metadata.get("option", section_field.name)]
            values[section_field.name] = tuple(value) if isinstance(value, list) else value
        return section_type(**values)

    return build_section(TrainingConfig)


def list_option_names(section_type: type[ModelConfig]) -> list[str]:
    """Return the flat options that the fields of `section_type` read."""
    return [section_field.metadata.get("option", section_field.name) for section_field in fields(section_type)]
