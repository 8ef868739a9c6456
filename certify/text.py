"""Shows text that came from a file or a model without letting it act."""

import re
from typing import Any

from certify.kernel.errors import printable


def shown_label(label: str, width: int | None = 40) -> str:
    """A quoted label in which every character can be seen; ␣ is a space that would not be."""
    text = label.replace("\\", "\\\\").replace('"', '\\"')
    text = printable(text).replace("␣", "\\u2423").replace("⟨", "\\u27e8")
    text = re.sub(r" {5,}", lambda spaces: f"⟨{len(spaces[0])} spaces⟩", text)
    text = re.sub(r"^ +| +$|  +", lambda spaces: "␣" * len(spaces[0]), text)
    return f'"{text}"' if width is None or len(text) <= width else f'"{text[:width]}"…'


def shown_class(head: Any, k: int, width: int = 40) -> str:
    """`head` is anything that has `labels`."""
    return str(k) if head.labels is None else f"{k} {shown_label(head.labels[k], width)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else plural(noun)}"


def plural(noun: str) -> str:
    return noun + ("es" if noun.endswith("s") else "s")


def shown_ranges(classes: list[int], most: int = 8) -> str:
    """Sorted classes as `0-99,512`, cut after `most` runs."""
    runs: list[list[int]] = []
    for k in classes:
        if runs and runs[-1][1] == k - 1:
            runs[-1][1] = k
        else:
            runs.append([k, k])
    text = ",".join(str(a) if a == b else f"{a}-{b}" for a, b in runs[:most])
    return text + (",…" if len(runs) > most else "")
