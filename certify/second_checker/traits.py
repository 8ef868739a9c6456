"""An export's traits: "What the model says" in docs/specification/rule-certificate.md."""

import json
from fractions import Fraction
from typing import Any

from .files import Source, read_model
from .verdicts import form

SWITCHES = ("argmin", "multi_label", "raw_output")


class Traits:
    def __init__(self, source: Source, n: int) -> None:
        wanted = {*SWITCHES, "labels", "logit_threshold", "columns", "unknown_rounding"}
        stored = read_model(source, wanted.__contains__)
        self.argmin, self.multi_label, self.raw_output = (
            name in stored and any(stored[name].words()) for name in SWITCHES
        )
        self.unknown_rounding = "unknown_rounding" in stored
        self.labels = stored["labels"].texts() if "labels" in stored else []
        given = stored["logit_threshold"].values() if "logit_threshold" in stored else [Fraction(0)]
        self.thresholds = given * n if len(given) == 1 else given
        fits = len(self.labels) in (0, n) and len(self.thresholds) == n
        form(fits, "the labels or the thresholds do not fit the head")
        self.table: dict[str, Any] = {"named": False, "columns": []}
        if "columns" in stored:
            self.table = json.loads(*stored["columns"].texts())
