"""The arguments of a recorded call, as one sample sees them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from certify.kernel.floats import Floats, as_floats
from certify.model.operators import Shape
from certify.sources.chains.flow import require
from certify.sources.live.torch_trace import Step


@dataclass(frozen=True)
class Call:
    """A step with one source. Its arguments are read by position or by keyword."""

    step: Step
    # Gives the name of a weight or a bias.
    name_of: Callable[[torch.Tensor, str, str], str]

    @property
    def before(self) -> Shape:
        return self.step.sources[0].shape[1:]

    @property
    def after(self) -> Shape:
        return self.step.shape[1:]

    def get(self, position: int, keyword: str, default: Any = None) -> Any:
        arguments = self.step.arguments
        value = arguments[position] if position < len(arguments) else None
        value = self.step.keywords.get(keyword, value)
        return default if value is None else value

    def floats(self, position: int, keyword: str, default: float | None = None) -> Floats:
        value = self.get(position, keyword, default)
        require(not isinstance(value, Step | None))
        return as_floats(value, f"the {keyword} of {self.step.module or self.step.function}")

    def axis(self, dim: int) -> int:
        """Within a sample."""
        axis = dim % (len(self.before) + 1) - 1
        require(axis >= 0, "across the batch")
        return axis

    def dim(self, default: int) -> Any:
        """The second argument, which torch also takes under NumPy's name."""
        return self.get(1, "dim", self.get(1, "axis", default))

    def each_axis(self, values: Any) -> Shape:
        """An argument that is one number, or one for each space axis."""
        return tuple(np.broadcast_to(values, len(self.before) - 1).tolist())

    def stored(self, weight: torch.Tensor, bias: torch.Tensor | None) -> dict[str, Any]:
        """The keywords of a Dense or a Convolution."""
        module = self.step.module
        return {
            "bias": bias,
            "name": self.name_of(weight, module, "weight"),
            "bias_name": None if bias is None else self.name_of(bias, module, "bias"),
            "dtype": str(weight.dtype).removeprefix("torch."),
        }
