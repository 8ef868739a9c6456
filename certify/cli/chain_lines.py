"""How `inspect` shows a chain of layers."""

from dataclasses import asdict
from typing import Any

from certify.cli.output import say_fields, say_table
from certify.model.chain import Chain
from certify.model.operators import Opaque, Shape


def chain_json(chain: Chain) -> dict[str, Any]:
    layers = [
        {
            "kind": layer.kind,
            "operation": layer.operation,
            "name": layer.name or None,
            "shape": shape,
            "role": _role(chain, k),
        }
        for k, (layer, shape) in enumerate(zip(chain.layers, chain.shapes[1:], strict=True))
    ]
    return {
        "input_shape": chain.input_shape,
        "layers": layers,
        "head": chain.head.start,
        "quantised": chain.quantised,
        "self_test": asdict(chain.self_test),
    }


def say_chain(chain: Chain) -> None:
    """One line a layer, with the shape of what it puts out."""
    notes = [""] * (len(chain.layers) + 1)
    for k, layer in enumerate(chain.layers):
        role = _role(chain, k)
        if role != "before the head":
            notes[k + 1] = role
        elif isinstance(layer, Opaque):
            notes[k + 1] = "opaque"
    features = chain.head.start
    notes[features] = ", ".join(filter(None, [notes[features], "<- the domain applies here"]))
    names = ["input", *map(str, chain.layers)]
    say_fields({"Chain": "each layer, and the shape of what it puts out"})
    rows = zip(names, chain.shapes, notes, strict=True)
    say_table([("", name, _shown(shape), note) for name, shape, note in rows], indent=" " * 12)
    test = chain.self_test
    say_fields({"Self-test": f"{'passed' if test.ran else 'not run'}: {test.note}"})


def _role(chain: Chain, k: int) -> str:
    if k < chain.head.start:
        return "before the head"
    if k in chain.head:
        return "the head" if k == chain.head.start else "folded into the head"
    return "clips the logits" if chain.layers[k] is chain.clipping else "after the head"


def _shown(shape: Shape | None) -> str:
    return "?" if shape is None else " × ".join(map(str, shape)) or "1"
