"""One use of a Keras layer, or of a function of tensors such as `keras.ops.add`."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from certify.kernel.floats import Floats
from certify.model.attributes import Attributes
from certify.model.graph import Node, require
from certify.model.operators import Shape
from certify.sources.formats.keras_file import Saved

# Keys of a config that matter only in training, or that the saved variables' shapes repeat.
_HARMLESS = re.compile(
    r"name|trainable|dtype|autocast|dynamic|batch_input_shape|\w+_(initializer|regularizer|constraint)"
    r"|function|momentum|synchronized|renorm\w*|lora_(rank|alpha)"
    r"|units|filters|kernel_size|depth_multiplier|output_shape|shared_axes"
)


@dataclass
class Context:
    """What a layer's meaning depends on, outside its own config."""

    major_version: int
    # Each `data_format` that some layer states.
    layouts: set[str]
    # Whether an earlier layer has made or been given a mask, which Keras passes on by itself.
    masked: bool = False
    # Whether a size that the model leaves open has been given a stand-in.
    open_sizes: bool = False


class Call:
    """`operands` are its tensors and constants, and `name` includes the nested models' names."""

    def __init__(self, layer: Saved, name: str, operands: list[Any], context: Context) -> None:
        self.layer, self.name, self.operands, self.context = (layer, name, operands, context)
        self.config = Attributes(layer.config, list(filter(_HARMLESS.fullmatch, layer.config)))

    def translated(self, translators: Mapping[str, "Translator"]) -> Node:
        """Raises NotUnderstood unless its family has a translator that reads all of its config."""
        require(self.layer.built_in and self.layer.family in translators)
        require(re.search("float|None", self.layer.policy), f"in {self.layer.policy}")
        with self.config:
            return translators[self.layer.family](self)

    @property
    def input(self) -> Node:
        require(len(self.operands) == 1, "with further arguments")
        return self.operands[0]

    @property
    def shape(self) -> Shape:
        require(self.input.shape is not None, "on an input of unknown shape")
        return self.input.shape or ()

    @property
    def is_channels_last(self) -> bool:
        return self.config.take("data_format") != "channels_first"

    def variables(self, **present: object) -> dict[str, Floats]:
        """Takes the names in Keras's order, each with whether the layer has that variable."""
        names = [name for name, wanted in present.items() if wanted]
        require(len(self.layer.variables) == len(names), "whose saved variables do not fit it")
        return {
            name: tensor.floats() if "float" in tensor.dtype else tensor.read()
            for name, tensor in zip(names, self.layer.variables, strict=True)
        }

    def axes(self, stated: int | Sequence[int] | None) -> list[int]:
        """Counted from the end of a sample. Keras counts the batch as axis 0."""
        axes = [0] if stated is None else np.ravel(stated).tolist()
        require(0 not in axes, "along another axis than a sample's")
        return sorted(axis if axis < 0 else axis - 1 - len(self.shape) for axis in axes)

    def require_last_axis(self, default: int | None = -1) -> None:
        axes = self.axes(self.config.take("axis", default))
        require(axes == [-1], "along another axis than the last")

    def along_axis(self, values: Floats) -> Floats:
        """Values for each index along the layer's `axis`, shaped to broadcast against a sample."""
        stated = self.config["axis"]
        if values.size == 1 or (axes := self.axes(stated)) == [-1]:
            return values.reshape(-1)
        require(len(axes) == values.ndim)
        return np.expand_dims(values, [k for k in range(axes[0], 0) if k not in axes])


Translator = Callable[[Call], Node]
