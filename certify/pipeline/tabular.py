"""What the results of the exported functions share: they are frozen, and can be shown as rows."""

from collections.abc import Iterator, Mapping
from html import escape
from typing import Any, TypeVar

from certify.text import counted, printable, shown_label

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

SHOWN_ROWS = 20


class FrozenMapping(Mapping[_Key, _Value]):
    """Unlike `MappingProxyType`, it can be pickled and copied."""

    def __init__(self, items: Mapping[_Key, _Value]) -> None:
        self._items = dict(items)

    def __getitem__(self, key: _Key) -> _Value:
        return self._items[key]

    def __iter__(self) -> Iterator[_Key]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(self._items)


class Tabular:
    def rows(self) -> list[dict[str, Any]]:
        """Plain values under the same keys in each row, as `pandas.DataFrame` takes them."""
        raise NotImplementedError

    def _headline(self) -> str:
        raise NotImplementedError

    def _notable_rows(self) -> list[dict[str, Any]]:
        """Those that a notebook shows."""
        return self.rows()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._headline()}>"

    def _repr_html_(self) -> str:
        rows = self._notable_rows()
        # These classes tell Jupyter that a `$` in a label starts no formula.
        parts = ['<div class="tex2jax_ignore mathjax_ignore">']
        parts.append(f"<p><b>{escape(self._headline())}</b></p>")
        if rows:
            parts += ["<table><tr>", *(f"<th>{escape(name)}</th>" for name in rows[0]), "</tr>"]
            for row in rows[:SHOWN_ROWS]:
                parts += ["<tr>", *(f"<td>{_cell(*item)}</td>" for item in row.items()), "</tr>"]
            parts.append("</table>")
        if (hidden := len(rows) - SHOWN_ROWS) > 0:
            parts.append(f"<p>… and {counted(hidden, 'more row')}; <code>rows()</code> has all</p>")
        return "".join([*parts, "</div>"])


def _cell(name: str, value: object) -> str:
    if value is None:
        return ""
    return escape(shown_label(str(value)) if name == "label" else printable(str(value)))
