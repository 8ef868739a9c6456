"""Named tensors, whatever their format, read only when they are needed."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify.kernel.errors import InputError
from certify.kernel.floats import Floats, as_floats, row_slices, widen
from certify.model.head import require_within_limits
from certify.model.origin import HeadOnly
from certify.sources.guards import listed

QUANTISED = HeadOnly(
    "the model is quantised: the claim is about its dequantised weights, and the rounding of "
    "activations and outputs is not covered"
)
_CRITIC = re.compile(r"(?i)(?<![a-z])(critics?|value_net|v_head|vf)(?![a-z])")
_FLOATS = ("float64", "float32", "float16", "bfloat16")
_BLOCK_CELLS = 2**22
_MOST_SUGGESTED = 8
_MOST_EXAMINED = 24
_HEAD_WORDS = re.compile(
    r"head|classif|score|logit|embed_out|unembed|(^|\.)(fc\d*|output|out|linear)\."
)


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    # As stored, in NumPy's spelling where it has one.
    dtype: str
    # Gives an array that nobody else holds.
    read: Callable[[], NDArray[Any]]
    # Formats that can read some rows alone never hold a large head twice.
    read_rows: Callable[[slice], NDArray[Any]] | None = None
    # The format's reader turns this type into the real numbers that it stands for.
    decoded: bool = False
    # How it is computed from stored tensors, and what a user of it should be told.
    how: str | None = None
    warnings: tuple[str, ...] = ()
    # Why its values cannot be told.
    refusal: str | None = None
    # The library that its file says it was written for, such as "pt" or "mlx".
    library: str | None = None

    def require_real(self) -> None:
        if self.refusal is not None:
            raise InputError(self.refusal)
        if not (self.decoded or self.dtype in (*_FLOATS, "int64")):
            raise InputError(
                f"{self.name} is stored as {self.dtype}, which is quantised or not real numbers: "
                "use the unquantised model, or save the decoded weights as floats"
            )

    def numbers(self) -> Floats:
        """The values even of a type that means nothing alone, such as codes or a mask."""
        if self.refusal is not None:
            raise InputError(self.refusal)
        values = np.asarray(self.read())
        is_byte = values.dtype.itemsize == 1 and values.dtype.kind != "S"
        return values.astype(np.float32) if is_byte else as_floats(values, self.name)

    def floats(self) -> Floats:
        """The exact values, in an array of their own."""
        self.require_real()
        if len(self.shape) == 2 and self.length is None:
            # Whichever way round it is read.
            require_within_limits(sorted(self.shape, reverse=True), self.name)
        if self.read_rows is None or len(self.shape) != 2:
            return as_floats(self.read(), self.name)
        wide = self.dtype in ("float64", "int64")
        values = np.empty(self.shape, np.float64 if wide else np.float32)
        for rows in row_slices(self.shape[0], self.shape[1], cells=_BLOCK_CELLS):
            block = self.read_rows(rows)
            values[rows] = as_floats(block, self.name) if wide else block
        return values

    def vector(self) -> Floats:
        """The values of a vector, which may be stored as one row or one column."""
        if self.length is None:
            raise InputError(f"{self} is not a vector")
        require_within_limits([self.length], self.name)
        return self.floats().reshape(-1)

    @property
    def length(self) -> int | None:
        """The number of entries, if this is a vector."""
        if not self.shape or sum(size != 1 for size in self.shape) > 1:
            return None
        return int(np.prod(self.shape))

    def equals(self, values: Floats) -> bool:
        if self.shape != values.shape or self.refusal is not None:
            return False
        read_rows = self.read_rows or self.read().__getitem__
        parts = row_slices(values.shape[0], values.shape[1], cells=_BLOCK_CELLS)
        return all(np.array_equal(read_rows(rows), values[rows]) for rows in parts)

    def __str__(self) -> str:
        return f"{self.name} {list(self.shape)}"


Tensors = Mapping[str, Tensor]


@dataclass(frozen=True, eq=False)
class LazyTensors(Mapping[str, Tensor]):
    """Tensors whose names are known before they are fetched or computed."""

    names: Collection[str]
    fetch: Callable[[str], Tensor]
    is_here: Callable[[str], bool]
    # For each stored tensor that has gone into another, the name of that one.
    wholes: Mapping[str, str] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.names:
            raise KeyError(name)
        return self.fetch(name)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


def sharded(
    files: Mapping[str, str], open_file: Callable[[str], Tensors], is_here: Callable[[str], bool]
) -> Tensors:
    """Tensors spread over files, of which only those asked for are fetched."""
    opened = cache(open_file)

    def fetch(name: str) -> Tensor:
        if name not in opened(file := files[name]):
            raise InputError(f"the index puts {name} in {file}, which does not hold it")
        return opened(file)[name]

    return LazyTensors(files, fetch, lambda name: is_here(files[name]))


def overlaid(tensors: Tensors, changed: Mapping[str, Tensor]) -> Tensors:
    """The same tensors, with some replaced or added."""
    return LazyTensors(
        dict.fromkeys([*tensors, *changed]),
        lambda name: changed[name] if name in changed else tensors[name],
        lambda name: name in changed or is_at_hand(tensors, name),
    )


def is_at_hand(tensors: Tensors, name: str) -> bool:
    return not isinstance(tensors, LazyTensors) or tensors.is_here(name)


def at_hand(tensors: Tensors) -> dict[str, Tensor]:
    """Those whose shapes are known without a download."""
    return {name: tensors[name] for name in tensors if is_at_hand(tensors, name)}


def candidates(tensors: Tensors, needs: Callable[[Tensor], list[str] | None] = lambda _: []) -> str:
    """The end of a refusal: the matrices that --weight can read.

    `needs` gives a matrix's other flags, None if it is no head, or InputError if it is refused.
    """
    known = at_hand(tensors)
    names = matrix_names(tensors)
    if not names:
        return f"it holds no matrix, only {listed([*map(str, known.values())]) or 'other data'}"
    suggested, obstacle = [], "none of its matrices is a last layer"
    for name in names[:_MOST_EXAMINED]:
        if name not in known:
            suggested.append(name)
            continue
        try:
            known[name].require_real()
            if (flags := needs(known[name])) is not None:
                others = f" (with {' and '.join(flags)})" if flags else ""
                suggested.append(f"{known[name]}{others}")
        except InputError as error:
            obstacle = str(error)
            if named_like_head(name) and not is_in_block(name):
                return obstacle  # Whatever else could be suggested is unlikely to be the head.
    if not suggested:
        return obstacle
    shown = listed(suggested + names[_MOST_EXAMINED:], min(len(suggested), _MOST_SUGGESTED))
    return f"if one of these is the head, name it with --weight: {shown}"


def is_critic(name: str, rows: int) -> bool:
    """Whether a layer or an output rates an agent's state. Several "values" may be of actions."""
    return bool(_CRITIC.search(name)) or (rows == 1 and "value" in name.lower())


def matrix_names(tensors: Tensors) -> list[str]:
    """The likeliest heads come first."""
    known = at_hand(tensors)
    names = [name for name, tensor in known.items() if _may_be_head(tensor)]
    names += [name for name in tensors if name not in known and name.endswith(".weight")]
    return sorted(names, key=lambda name: (is_in_block(name), not named_like_head(name)))


def _may_be_head(tensor: Tensor) -> bool:
    is_layer = tensor.name.endswith("weight")
    return len(tensor.shape) == 2 and (not tensor.length or is_layer)


def is_in_block(name: str) -> bool:
    """Whether the tensor is deep inside one of a model's numbered blocks."""
    return bool(re.search(r"\.\d+\..*\.", name))


def named_like_head(name: str) -> bool:
    return bool(_HEAD_WORDS.search(name))


def exact_sum(first: Floats, second: Floats) -> Floats:
    """Two biases as one."""
    first, second = widen(first), widen(second)
    total = first + second
    if not ((total - first == second) & (total - second == first)).all():
        raise InputError("the head has two biases, whose sum float64 cannot hold exactly")
    return total
