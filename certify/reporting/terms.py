"""The words of the trade, each explained where a page first uses it."""

import re

MEANINGS = {
    "features": "the numbers that the model's last layer receives",
    "logit": "the unit of the model's raw scores",
    "bias": "the fixed amount that the model adds to an output's score",
    "row": "the weights that the last layer keeps for each output",
    "rival": "the competition that an output has to outscore",
    "certificate": "the file that holds the proof",
    "hash": "a fingerprint of the model's numbers",
    "softmax": "the usual way to turn scores into probabilities",
    "temperature": "a setting that flattens or sharpens probabilities",
    "bottleneck": "a last layer that receives far fewer numbers than it has outputs",
    "quantising": "rounding the weights to a few bits, to save memory",
}
_TERM = re.compile(rf"\b({'|'.join(MEANINGS)})(?:s|es)?\b", re.IGNORECASE)


class Glossary:
    """Takes a page's sentences in the order in which they are read. Users' text is not for it."""

    def __init__(self) -> None:
        self._met: set[str] = set()

    def explained(self, sentence: str) -> str:
        return _TERM.sub(self._at_first_use, sentence)

    def _at_first_use(self, found: re.Match[str]) -> str:
        term = found[1].lower()
        if term in self._met:
            return found[0]
        self._met.add(term)
        return f"{found[0]} ({MEANINGS[term]})"
