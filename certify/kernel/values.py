"""Parts of a statement that are compared by their exact contents."""

from typing import Any, ClassVar

from numpy.typing import NDArray

from certify.kernel.floats import canonical_bytes


class Value:
    """Equal to another when their kinds and all their arrays are."""

    kind: ClassVar[str]

    def arrays(self) -> dict[str, NDArray[Any]]:
        """All the numbers that define it, under their names in a certificate."""
        raise NotImplementedError

    def _key(self) -> tuple[object, ...]:
        contents = {name: canonical_bytes(array) for name, array in self.arrays().items()}
        return (self.kind, *contents.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())
