"""Min-p and top-p sampling as margins. docs/language-models.md derives both."""

from fractions import Fraction

from certify.kernel.decoders import log_above
from certify.kernel.errors import require
from certify.kernel.floats import positive_number
from certify.kernel.integers import fraction
from certify.model.head import Head
from certify.questions.inquiry import Flag, Given
from certify.rounding import float_below
from certify.sources.choices import flag

_HELP = {
    "min_p": "Can each class pass a min-p filter? It is a margin.",
    "top_p": "Is each class always cut by a top-p filter? It is a margin.",
}
FLAGS = {x: Flag(x, float, text, "P", winning=True, exclusive=False) for x, text in _HELP.items()}
_GO_WITH_THEM = {"temperature", "precision", "argmax", "argmin"}
TOP_P_IS_ONE_SIDED = (
    "with --top-p, an unargmaxable class is never sampled, and an argmaxable one is merely not "
    "ruled out"
)


def sampling_margin(head: Head, given: Given, margin: float | None) -> float | None:
    """A class that is refuted at this margin is never sampled. Without a filter it is `margin`."""
    name = next((name for name in FLAGS if name in given), None)
    if name is None:
        return margin
    others = [x for x in given if x not in (name, *_GO_WITH_THEM)] + ["margin"] * bool(margin)
    for other in others:
        require(False, f"{flag(name)} and {flag(other)} cannot be combined: ask one at a time")
    unknown = head.origin.unknown_probability or head.multi_label or head.soft_cap is not None
    require(not unknown, f"{flag(name)} needs probabilities that are the softmax of the logits")
    p = fraction(positive_number(given[name], flag(name)))
    require(p < 1, f"{flag(name)} must be below 1, not {given[name]:g}")
    temperature = positive_number(
        given.get("temperature", head.origin.temperature), "the temperature"
    )
    # How many times likelier than the class the top one must be.
    ratio = 1 / p if name == "min_p" else max(p * (head.shape[0] - 1) / (1 - p), Fraction(2))
    return float_below(-fraction(temperature) * log_above(ratio))
