"""Makes a reader strict: an option of a step that nobody has accounted for makes it opaque."""

from collections.abc import Collection, Mapping
from typing import Any, Self

from certify.model.graph import NotUnderstood


class Attributes:
    """On leaving `with Attributes(...)`, each key must have been taken or be listed as harmless."""

    def __init__(self, values: Mapping[str, Any], harmless: Collection[str] = ()) -> None:
        self._values, self._accounted = values, set(harmless)

    def __getitem__(self, key: str) -> Any:
        if key not in self._values:
            raise NotUnderstood(f"without {key}")
        return self.take(key)

    def take(self, key: str, default: Any = None) -> Any:
        self._accounted.add(key)
        return self._values.get(key, default)

    def expect(self, key: str, *allowed: Any) -> None:
        """The key must be absent, or have one of these values."""
        if (value := self.take(key, allowed[0])) not in allowed:
            raise NotUnderstood(f"with {key}={value}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        unread = [key for key in self._values if key not in self._accounted]
        if unread and raised is None:
            raise NotUnderstood(f"with {', '.join(unread)}")
