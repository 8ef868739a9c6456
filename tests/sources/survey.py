"""Tries the reader on every causal language model and classifier in transformers.

usage: python -m tests.sources.survey [ARCHITECTURE ...]

Each is read from its saved folder and as a loaded model. Where a refusal suggests --weight, its
first suggestion must give the model's logits too. Exits with 1 if anything is misread.
"""

import re
import sys
import tempfile
import warnings
from collections import Counter

import numpy as np
import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from certify.kernel.errors import InputError
from certify.sources import load
from tests.sources.any_architecture import build_and_run

READ, WITHHELD, REFUSED = "own logits", "scale withheld", "refused"
MISREAD, NOT_BUILT = "MISREAD", "not built"
_TASK = re.compile(r"\w+(ForCausalLM|LMHeadModel|For\w*Classification\w*)")


def architectures():
    names = {*filter(_TASK.fullmatch, dir(transformers))}
    names.update(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values())
    return sorted(name for name in names if not name.startswith(("Auto", "DataCollator")))


def _features(given, head):
    """What the head may have seen: a layer's input, as it is, batch first, or pooled."""
    inputs = [z.detach().double().numpy() for z in given.values()]
    if len(inputs) > 1 and inputs[-1].shape == inputs[-2].shape:
        inputs.append(np.concatenate(inputs[-2:], axis=-1))  # two heads, joined
    for z in inputs:
        if z.shape[-1] == head.shape[1]:
            yield from (
                [z, z.swapaxes(0, 1), z[:, -1], z[:, 0], z.mean(axis=1)] if z.ndim > 2 else [z]
            )


def _agrees(head, z, logits):
    scores = head.scale * (z @ head.weights.T + head.bias)
    if scores.shape != logits.shape:
        return False
    if head.origin.unknown_scale:  # then some --logit-scale must give the logits
        uncapped = head.soft_cap * np.arctanh(logits / head.soft_cap) if head.soft_cap else logits
        scores *= max(np.vdot(scores, uncapped) / np.vdot(scores, scores), 0)
    if head.soft_cap:
        scores = head.soft_cap * np.tanh(scores / head.soft_cap)
    return np.allclose(scores, logits, rtol=1e-4, atol=1e-4)


def judge(source, given, logits, **options):
    """(outcome, detail) of one reading."""
    try:
        head = load(source, **options)
    except InputError as error:
        return REFUSED, str(error)
    if not any(_agrees(head, z, logits.double().numpy()) for z in _features(given, head)):
        return MISREAD, f"{head.origin.weight} with {options or 'no options'}"
    if head.origin.unknown_scale:
        return WITHHELD, head.origin.unknown_scale
    return READ, head.sha256


def survey(architecture):
    """(outcome, detail) for the saved folder, unless another way of reading it goes wrong."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            model, given, logits = build_and_run(architecture)
            model.save_pretrained(folder)
        except Exception as error:
            return NOT_BUILT, f"{type(error).__name__}: {error}"
        saved = judge(folder, given, logits)
        others = [judge(model, given, logits)]
        hint = saved[1].partition("--weight: ")[2] if saved[0] == REFUSED else ""
        if first := re.match(r"(\S+) \[[\d, ]+\](,|$| and)", hint):
            outcome, detail = judge(folder, given, logits, weight=first[1])
            others.append((MISREAD if outcome == REFUSED else outcome, detail))
    return next((other for other in others if other[0] == MISREAD), saved)


def main(names):
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    counts = Counter()
    for name in names or architectures():
        outcome, detail = survey(name)
        counts[outcome] += 1
        print(f"{name}\t{outcome}\t{' '.join(detail.split())[:200]}", flush=True)
    print(f"transformers {transformers.__version__}: {dict(counts)}")
    return int(counts[MISREAD] > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
