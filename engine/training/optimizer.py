"""AdamW on one flat vector, which is also what ranks all-reduce and checkpoints store.

`torch.optim` is not used because its first step imports the compiler, which takes longer than a small run.
"""

import torch
from torch import Tensor, nn

from dlsm.kernels.optimizer import BETA_1, BETA_2, update_adam

MAX_GRADIENT_NORM = 1.0


class FlatAdam:
    """The parameters of `model` become views of `weights`, in their order of creation. Only matrices decay.

    Unlike in standard AdamW, the bias correction also scales the weight decay. The defaults are tuned to this.
    """

    def __init__(self, model: nn.Module, weight_decay: float) -> None:
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.weights = nn.utils.parameters_to_vector(self.parameters).detach()
        nn.utils.vector_to_parameters(self.weights, self.parameters)
        self.first_moment = torch.zeros_like(self.weights)
        self.second_moment = torch.zeros_like(self.weights)
        decays = [torch.full_like(each, weight_decay if each.dim() == 2 else 0) for each in self.parameters]
        self.weight_decay = nn.utils.parameters_to_vector(decays)

    def apply_gradient(self, gradient: Tensor, learning_rate: Tensor) -> None:
        """Clip the flat `gradient` and take a step. `learning_rate` is a scalar that includes the bias correction."""
        update_adam(
            self.weights,
            self.first_moment,
            self.second_moment,
            self.weight_decay,
            gradient,
            learning_rate,
            MAX_GRADIENT_NORM,
        )


def compute_bias_correction(step: int) -> float:
    """Return the factor on the learning rate at the zero-based `step`."""
    return (1 - BETA_2 ** (step + 1)) ** 0.5 / (1 - BETA_1 ** (step + 1))
