"""The verdicts on a claim, and the two ways in which a file can fail."""

HOLDS, ALWAYS_LOSES, MAY_TIE, UNDECIDED = "holds", "always loses", "may tie", "undecided"
WITHIN_ROUNDING = "within rounding"
WRONG_KIND = "this kind of refutation does not answer the question"


class Rejected(Exception):
    """The certificate breaks an acceptance rule."""


class Unproved(Exception):
    """A tree breaks a condition. The arguments are its name and the problem, but not the claim."""


def demand(holds: object, condition: str, problem: str) -> None:
    if not holds:
        raise Unproved(condition, problem)


def form(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def rule(holds: object, name: int | str, problem: str) -> None:
    if not holds:
        raise Rejected(f"rule {name}: {problem}")
