"""The class that R and statsmodels leave out: its logit is 0, and the others are relative to it."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from certify.kernel.errors import InputError
from certify.kernel.floats import as_floats
from certify.sources.choices import Choices
from certify.sources.guards import quoted
from certify.sources.numerals import counts_up
from certify.sources.reading import Reading

Names = Sequence[str] | None

# R's name, what data.frame makes of that, and the name that statsmodels' add_constant gives.
_INTERCEPTS = {
    "(intercept)": "R's multinom",
    "x.intercept.": "R's multinom",
    "const": "statsmodels",
}
# statsmodels' formulas put this first. So do people, in tables that leave no class out.
_FORMULA_INTERCEPT = "Intercept"
# In a vocabulary, "bias" and "const" are just words.
_VOCABULARY_SIZE = 5000
_LABEL = "(reference)"
_ADVICE = (
    "--reference-class first to add it (last if the last class was the reference, none if no "
    "class is missing)"
)


def is_intercept(name: str) -> bool:
    return _plain(name) in _INTERCEPTS


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().lower()


def doubt_classes(
    values: np.ndarray, classes: Names, features: Names, choices: Choices, source: str
) -> list[str]:
    """Refuse a table whose names show that it is the wrong way round, or lacks a class.

    `values` has a row for each class, as `choices` has it. Returns the lesser doubts.
    """
    may_lack_one = choices.reference_class is None and not choices.multi_label
    bias_row = _bias_row(classes, features) if choices.bias is None else None
    if bias_row is not None:
        kind, change = ("column", "drop") if choices.transpose else ("row", "pass")
        problem = (
            f"{source}: a {kind} is named {quoted(bias_row)}, so {change} --transpose (or pass "
            "--bias none, if it is a class)"
        )
        program = _program(features, classes)
        if program and may_lack_one:
            problem += f"; and {program} leaves out one class, so also pass {_ADVICE}"
        raise InputError(problem)
    if _named_like_features(classes) and _are_numbered(features):
        change = "drop" if choices.transpose else "pass"
        return [
            f"{source}: the classes are named like statsmodels' features; if it fitted this, "
            f"{change} --transpose and see --reference-class"
        ]
    if not may_lack_one:
        return []
    program, zero_rows = _program(classes, features), np.flatnonzero(~values.any(axis=1))
    if program and len(zero_rows):
        return [
            f"{source}: class {zero_rows[0]} is all zeros, so it is taken for the class that "
            f"{program} leaves out; if it is not, pass --reference-class"
        ]
    if program:
        raise InputError(
            f"{source} looks like the coefficients of {program}, which leaves out one class: "
            f"pass {_ADVICE}"
        )
    if features and features[0] == _FORMULA_INTERCEPT and not len(zero_rows):
        return [f"{source}: if statsmodels fitted this, a class is missing; see --reference-class"]
    if classes and counts_up(classes, starts=(2,)) and not len(zero_rows):
        return [f"{source}: the classes count from 2, so one may be missing; see --reference-class"]
    return []


def _named_like_features(names: Names) -> bool:
    """statsmodels calls the columns of an array x1, x2, …"""
    return bool(names) and all(name == f"x{k}" for k, name in enumerate(names or (), 1))


def _bias_row(classes: Names, features: Names) -> str | None:
    if not classes or len(classes) >= _VOCABULARY_SIZE:
        return None
    for name in (classes[0].strip(), classes[-1].strip()):
        if is_intercept(name) or name.strip("() ").lower() in ("bias", "intercept"):
            return name
    return next(filter(is_intercept, classes), None) if _are_numbered(features) else None


def _program(classes: Names, features: Names) -> str | None:
    """The program whose marks a table has, if it is this way round."""
    if features and features[0] == _FORMULA_INTERCEPT and _are_numbered(classes):
        return "statsmodels"
    return next((_INTERCEPTS[_plain(name)] for name in features or () if is_intercept(name)), None)


def _are_numbered(names: Names) -> bool:
    return names is not None and counts_up(names, starts=(0,))


def read_fitted_frame(frame: Any, choices: Choices) -> Reading | None:
    """A DataFrame such as statsmodels' `params`. None for a source without such marks."""
    if not (hasattr(frame, "columns") and hasattr(frame, "iloc")) or choices.bias is not None:
        return None
    classes, features = ([str(name) for name in axis] for axis in (frame.index, frame.columns))
    if not (_program(classes, features) or _program(features, classes)):
        return None
    choices.forbid("weight", source="a DataFrame")
    values = as_floats(frame, "the weights")
    if choices.transpose:
        values, classes, features = values.T, features, classes
    warnings = doubt_classes(values, classes, features, choices, "the DataFrame")
    if _program(classes, features) is None:  # a class or a token that is named like an intercept
        return None
    at = next((j for j, name in enumerate(features) if is_intercept(name)), 0)
    return Reading(
        weights=np.delete(values, at, axis=1),
        bias=values[:, at],
        bias_name=features[at],
        labels=None if _are_numbered(classes) else classes,
        warnings=warnings,
    )


def add_reference_class(reading: Reading, choices: Choices) -> None:
    """Give the missing class its row of zeros."""
    position = choices.reference_class
    if position in (None, "none"):
        return
    if choices.multi_label or reading.multi_label or reading.tied is not None or reading.suppressed:
        raise InputError("--reference-class does not apply to a multi-label head or a vocabulary")
    stored = len(reading.weights)
    at = 0 if position == "first" else stored
    reading.weights = np.insert(reading.weights, at, 0, axis=0)
    if reading.bias is not None:
        if reading.bias.shape != (stored,):
            raise InputError(
                f"the bias has {reading.bias.size} entries for the {stored} classes other than "
                "the reference"
            )
        reading.bias = np.insert(reading.bias, at, 0)
    # statsmodels numbers the classes that it keeps from 0, which would name each one wrongly.
    if reading.labels is None or _are_numbered(reading.labels):
        reading.labels = None
    else:
        reading.labels = [*reading.labels[:at], _LABEL, *reading.labels[at:]]
    added = f"a reference class of zeros is added {position}"
    reading.why = f"{reading.why}; {added}" if reading.why else added
