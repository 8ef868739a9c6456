"""What `explain` adds for a whole network."""

from pathlib import Path
from typing import Any

import numpy as np

from certify.audit.explanation import Explanation
from certify.audit.network_causes import ConstantFeatures
from certify.cli.output import say_fields, warn
from certify.machine.files import atomic_write
from certify.text import counted, shown_ranges


def constants_json(constants: ConstantFeatures | None) -> dict[str, Any]:
    if constants is None:
        return {}
    proved = [{"feature": j, "value": value} for j, value in constants.values.items()]
    return {"constant_features": proved, "perhaps_constant_features": constants.unproved}


def say_constants(constants: ConstantFeatures) -> None:
    zero = [j for j, value in constants.values.items() if not value]
    others = [j for j, value in constants.values.items() if value]
    kinds = (
        (zero, "always 0"),
        (others, "always at one other value"),
        (list(constants.unproved), "unchanged at every input tried, which is no proof"),
    )
    parts = [f"{counted(len(x), 'feature')} {what} ({shown_ranges(x)})" for x, what in kinds if x]
    say_fields({"Constant": "; ".join(parts) or "no feature is constant over the box"})


def save_inputs(explained: Explanation, path: Path) -> str:
    """Returns what was written, in words."""
    inputs = explained.inputs()
    with atomic_write(path) as file:
        np.save(file, inputs)
    if inputs.dtype != np.float32:
        warn([f"{path} is in float64, as no winning input was found that float32 holds"])
    return f"{path} holds {counted(len(inputs), 'winning input')}: {inputs.dtype}, {inputs.shape}"
