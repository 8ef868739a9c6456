"""Exports and certificates for whole networks, written from the specification without certify."""

import hashlib
import io
import json
import struct
from fractions import Fraction

import numpy as np
import safetensors.numpy

from certify import second_checker
from certify.second_checker.scaled import Scaled

FLOAT_LISTS = ("bounds", "intervals", "lines")
FORMAT_3_LISTS = ("intervals", "lines", "tilts")


def step(kind, reads, rounds=1, **arrays):
    return {"kind": kind, "reads": reads, "rounds": rounds, **arrays}


def dense(reads, weights, bias=None):
    return step(1, reads, weights=weights, bias=np.zeros(len(weights)) if bias is None else bias)


def relu(reads, leak=0.0):
    return step(5, reads, int(leak > 0), leak=leak)


def numbers(x):
    return (np.asarray(x, "<f8") + 0.0).tobytes()


def integers(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def strings(name, values):
    def encoded(x):
        return x if type(x) is bytes else x.to_bytes(x.bit_length() // 8 + 1, "little", signed=True)

    parts = list(map(encoded, values))
    return {
        f"{name}.lengths": np.array(list(map(len, parts)), np.int64),
        f"{name}.bytes": np.frombuffer(b"".join(parts), np.uint8),
    }


def is_of_format_3(node):
    return node.get("split") == -2 or any(kind in node for kind in FORMAT_3_LISTS)


def tree_arrays(nodes):
    """A node is a dict that may have `split`, `cut`, and a dict for each list."""
    arrays = {
        "tree.classes": [0],
        "tree.sizes": [len(nodes)],
        "tree.splits": [node.get("split", -1) for node in nodes],
        "tree.cuts": np.float32([node.get("cut", 0) for node in nodes]),
    }
    for kind in ("bounds", "weights", "multipliers", *FORMAT_3_LISTS):
        lists = [node.get(kind, {}) for node in nodes]
        if any(lists) or kind not in FORMAT_3_LISTS:
            name, values = f"tree.{kind}", [x for entries in lists for x in entries.values()]
            arrays[f"{name}.counts"] = list(map(len, lists))
            arrays[f"{name}.ids"] = [i for entries in lists for i in entries]
            if kind in FLOAT_LISTS:
                arrays[f"{name}.values"] = np.float32(values)
            else:
                arrays |= strings(f"{name}.values", values)
    return arrays


class Model:
    """Unless it is given another head, class 0 scores the one feature and class 1 scores 0."""

    def __init__(self, inputs, *steps, weights=((1,), (0,)), scale=1.0):
        self.inputs, self.scale = inputs, scale
        self.shape, bias = np.shape(weights), np.zeros(len(weights))
        self.arrays = {"graph.inputs": inputs, "graph.W": weights, "graph.b": bias}
        self.arrays["graph.scale"] = scale
        self.hashed_head = integers(*self.shape) + numbers(weights) + numbers(bias)
        self.hashed = integers(0, inputs, len(steps))
        for k, arrays in enumerate(steps, 1):
            self.hashed += integers(len(arrays))
            for name, x in arrays.items():
                self.arrays[f"graph.{k}.{name}"] = x
                self.hashed += integers(np.ndim(x), *np.shape(x)) + numbers(x)

    def export(self):
        buffer = io.BytesIO()
        np.savez(buffer, **self.arrays)
        return buffer.getvalue()

    def certificate(self, evidence, margin=0.0, box=(-1, 1), **fields):
        """About class 0. The evidence is a list of nodes, or a tuple that is a point."""
        points = [] if type(evidence) is list else [Scaled.of(map(Fraction, evidence))]
        new_nodes = not points and any(map(is_of_format_3, evidence))
        manifest = {"format": "certify", "version": 3 if new_nodes or "precision" in fields else 2}
        manifest |= {"rows": self.shape[0], "features": self.shape[1], "domain": "inputs"}
        manifest["sha256"] = hashlib.sha256(self.hashed_head + self.hashed).hexdigest()
        manifest |= {"reasons": [], "hints": {}, **fields}
        empty = ["excluded", "undecided.classes", "undecided.reasons"]
        empty += ["refutation.classes", "refutation.sizes", "refutation.rivals"]
        arrays = {
            "manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8),
            "scale": np.float64([self.scale]),
            "margin": np.array([margin], float),
            "domain.lower": np.full(self.inputs, box[0], float),
            "domain.upper": np.full(self.inputs, box[1], float),
            "classes": [0],
            "witness.classes": [0] * len(points),
            **{name: [] for name in empty},
            **strings("witness.numerators", [x for point in points for x in point.whole]),
            **strings("witness.denominators", [point.unit for point in points]),
            **strings("refutation.weights", []),
            **({} if points else tree_arrays(evidence)),
        }
        return safetensors.numpy.save(
            {name: np.array(x, np.int64) if type(x) is list else x for name, x in arrays.items()}
        )

    def verdict(self, *evidence, **statement):
        """On class 0, or the name of the rule that is broken."""
        try:
            report = second_checker.check(self.certificate(*evidence, **statement), self.export())
        except second_checker.Rejected as error:
            return str(error).split(":")[0].removeprefix("rule ")
        return "wins" if report["argmaxable"] else "loses" if report["always_loses"] else "may tie"
