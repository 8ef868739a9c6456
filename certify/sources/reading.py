"""What a reader found, before the user's choices are laid over it."""

from dataclasses import dataclass, field
from typing import Self

from certify.kernel.domains import Domain
from certify.kernel.errors import InputError
from certify.kernel.floats import Floats
from certify.model.graph import HeadedGraph
from certify.model.head import require_within_limits
from certify.model.language import NO_TOKENS, Pretrained, Tokens
from certify.sources.models.folder import Folder
from certify.sources.tensors import Tensor, Tensors


@dataclass(kw_only=True)
class Reading:
    """The fields of a Head and its Origin. The reader gives up its hold on `weights`."""

    weights: Floats
    bias: Floats | None = None
    labels: list[str] | None = None
    own_range: Domain | None = None
    scale: float = 1.0
    soft_cap: float | None = None
    multi_label: bool = False
    argmin: bool = False
    raw_output: bool = False
    graph: HeadedGraph | None = None

    weight_name: str | None = None
    bias_name: str | None = None
    why: str | None = None
    dtype: str | None = None
    tied: bool | None = None
    # Set without `own_range`, it says why a model's range is unknown.
    range_note: str | None = None
    gain_plus_one: bool = False
    former_ranges: tuple[Domain, ...] = ()
    unknown_scale: str | None = None
    temperature: float = 1.0
    unknown_probability: str | None = None
    unknown_rounding: str | None = None
    unknown_offset: str | None = None
    logit_threshold: tuple[float, ...] = (0.0,)
    feature_names: tuple[str, ...] = ()
    vocabulary: bool = False
    first_padding_row: int | None = None
    suppressed: tuple[int, ...] = ()
    suppressed_first: tuple[int, ...] = ()
    tokens: Tokens = NO_TOKENS
    pretrained: Pretrained | None = None
    # The model that an adapter was merged into.
    base: Folder | None = None
    warnings: list[str] = field(default_factory=list)
    # What --bias, --norm-gain and --norm-shift can name.
    tensors: Tensors = field(default_factory=dict)

    @classmethod
    def of(cls, weight: Tensor, tensors: Tensors, why: str, *, transpose: bool = False) -> Self:
        if len(weight.shape) != 2:
            raise InputError(f"{weight} is not a matrix of classes by features")
        require_within_limits(weight.shape[::-1] if transpose else weight.shape, weight.name)
        values = weight.floats()
        return cls(
            weights=values.T if transpose else values,
            weight_name=weight.name,
            dtype=weight.dtype,
            why=f"{why} ({weight.how})" if weight.how else why,
            warnings=list(weight.warnings),
            tensors=tensors,
        )

    def set_bias(self, bias: Tensor) -> None:
        self.bias, self.bias_name = bias.vector(), bias.name
