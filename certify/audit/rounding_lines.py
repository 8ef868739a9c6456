"""What a precision allows for, in numbers and in words."""

import numpy as np

from certify.kernel.inference import FEATURE_ROUNDINGS, Inference
from certify.kernel.statement import Statement
from certify.model.head import Head
from certify.rounding import shown_above

CAN_TIE = "it can tie on top once its logit is rounded, or win (replayed)"


def row_errors(head: Head, statement: Statement) -> tuple[float, float]:
    """The E of a typical row and the largest, in logits. Both are 0 where rows have none."""
    if not statement.precision or statement.domain.inputs:
        return 0.0, 0.0
    inference = Inference.of(statement.precision, head, statement.domain)
    if statement.single_bound:
        return float(inference.single_bound), float(inference.single_bound)
    if statement.question.thresholds is None:
        errors, classes_in_a_row = np.sort(inference.gap_errors), 2
    else:
        errors, classes_in_a_row = np.sort(inference.logit_errors), 1
    typical, largest = classes_in_a_row * np.median(errors), errors[-classes_in_a_row:].sum()
    return head.scale * float(typical), head.scale * float(largest)


def precision_lines(head: Head, statement: Statement) -> dict[str, str]:
    if not statement.precision:
        return {}
    if statement.domain.inputs:
        return {"Precision": "fp32: refutations allow for its rounding in every layer"}
    name, (typical, largest) = statement.precision.name, row_errors(head, statement)
    steps = ["the bias"] * bool(head.bias.any() and not statement.single_bound)
    steps += ["scaling"] * (head.scale != 1)
    times = f"before and after {' and '.join(steps)}" if steps else "once"
    bound = f"rounding moves any gap between logits by less than E = {shown_above(largest)}"
    if typical < largest:
        bound += f", and a typical one by less than {shown_above(typical)}"
    return {
        "Precision": f"{name}: {bound}",
        "Inference": f"weights in {name}, features within {FEATURE_ROUNDINGS} roundings of the "
        f"domain, sums in float32, logits rounded {times}, and an exact softmax "
        "(the model's own can round a narrow win to a tie)",
    }
