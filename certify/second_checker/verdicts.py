"""The verdicts on a claim, and the two ways in which a file can fail."""

HOLDS, ALWAYS_LOSES, MAY_TIE, UNDECIDED = "holds", "always loses", "may tie", "undecided"
WITHIN_ROUNDING = "within rounding"
WRONG_KIND = "this kind of refutation does not answer the question"


class Rejected(Exception):
    """The certificate breaks an acceptance rule."""


def form(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def rule(holds: object, name: int | str, problem: str) -> None:
    if not holds:
        raise Rejected(f"rule {name}: {problem}")
