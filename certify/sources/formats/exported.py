"""The npz file that holds a head together with its range, scale and labels."""

import json
import os
from dataclasses import asdict
from typing import Any

import numpy as np

from certify.kernel.domains import Ball, Box, Domain, LayerNormRange, NormRange, RMSNormRange
from certify.kernel.errors import InputError
from certify.kernel.floats import finite_number, positive_number
from certify.machine.files import atomic_write
from certify.machine.outputs import EXPORT
from certify.model.head import Head
from certify.sources.choices import Choices
from certify.sources.formats.exported_network import (
    PREFIXES,
    clipped_head,
    network_arrays,
    read_network,
)
from certify.sources.reading import Reading
from certify.sources.state.reading import as_applied, read_state
from certify.sources.tensors import QUANTISED, Tensors

_RANGE_ARRAYS = {
    "ball": ("radius",),
    "box": ("lower", "upper"),
    "rmsnorm": ("gain", "shift"),
    "layernorm": ("gain", "shift"),
}
_REASONS = ("unknown_scale", "unknown_probability", "unknown_rounding", "unknown_offset")
_NOTES = (
    *_REASONS,
    *("scale", "softmax_temperature", "soft_cap", "range", "former_gain", "quantised"),
    *("logit_threshold", "clipped", "columns"),
    *("labels", "exact_labels", "first_padding_row", "suppressed", "suppressed_first"),
)
_SWITCHES = ("multi_label", "argmin", "raw_output")


def export(head: Head, path: str | os.PathLike[str]) -> None:
    """Write `head` as an npz file, with no pickle in it, that `load` reads back whole."""
    if not os.fspath(path).lower().endswith(".npz"):
        raise InputError(f"the export {path} must end in .npz")
    arrays: dict[str, Any] = {"W": head.weights, "b": head.bias}
    if head.own_range is not None:
        arrays |= {"range": np.array(head.own_range.kind), **head.own_range.arrays()}
    for former in head.origin.former_ranges:
        arrays["former_gain"] = former.arrays()["gain"]
    if QUANTISED in head.origin.warnings:
        arrays["quantised"] = np.array(1)
    if head.chain and head.chain.clipping:
        arrays["clipped"] = np.array(1)
    if head.scale != 1:
        arrays["scale"] = np.array(head.scale)
    if head.origin.temperature != 1:
        arrays["softmax_temperature"] = np.array(head.origin.temperature)
    arrays |= {name: np.array(text) for name in _REASONS if (text := getattr(head.origin, name))}
    if any(head.origin.logit_threshold):
        arrays["logit_threshold"] = np.array(head.origin.logit_threshold)
    if head.soft_cap is not None:
        arrays["soft_cap"] = np.array(head.soft_cap)
    switches = zip(_SWITCHES, (head.multi_label, head.argmin, head.origin.raw_output), strict=True)
    arrays |= {name: np.array(1) for name, is_on in switches if is_on}
    if head.labels is not None:
        arrays["labels"] = np.array(head.labels, dtype=str)
        # NumPy's strings lose a final NUL, and most vocabularies have such a token.
        lossy = {k: label for k, label in enumerate(head.labels) if label.endswith("\0")}
        if lossy:
            arrays["exact_labels"] = np.array(json.dumps(lossy))
    if head.origin.first_padding_row is not None:
        arrays["first_padding_row"] = np.array(head.origin.first_padding_row)
    for name in ("suppressed", "suppressed_first"):
        if getattr(head.origin, name):
            arrays[name] = np.array(getattr(head.origin, name))
    if (layers := network_arrays(head, head.chain)) and head.chain and head.chain.columns:
        columns = [
            {key: x for key, x in asdict(column).items() if key != "values"}
            for column in head.chain.columns
        ]
        arrays["columns"] = np.array(
            json.dumps({"named": bool(head.chain.input_names), "columns": columns})
        )
    arrays |= layers
    with atomic_write(path, EXPORT) as file:
        np.savez(file, **arrays)


def read_head(tensors: Tensors, choices: Choices, source: str) -> Reading:
    """A head named W, with whichever of the other arrays of an export are there."""
    prefixes = tuple(prefix for prefix in PREFIXES if f"{prefix}inputs" in tensors)
    layers = [name for name in tensors if name.startswith(prefixes)]
    described = {*_NOTES, *_SWITCHES, *layers}
    if "range" in tensors:
        described.update(*_RANGE_ARRAYS.values())
    rest = {name: tensor for name, tensor in tensors.items() if name not in described}
    reading = read_state(as_applied(rest), choices, source)
    reading.tensors = tensors
    if "range" in tensors:
        reading.own_range, reading.range_note = _range(tensors, source), "recorded in the file"
    if "former_gain" in tensors and isinstance(norm := reading.own_range, NormRange):
        reading.former_ranges = (type(norm)(tensors["former_gain"].floats(), norm.shift),)
    if "quantised" in tensors:
        reading.warnings.append(QUANTISED)
    if "scale" in tensors:
        reading.scale = finite_number(tensors["scale"].floats(), f"scale in {source}")
    if "softmax_temperature" in tensors:
        temperature = tensors["softmax_temperature"].floats()
        reading.temperature = positive_number(temperature, f"softmax_temperature in {source}")
    for name in tensors.keys() & _REASONS:
        setattr(reading, name, str(tensors[name].read()))
    if "logit_threshold" in tensors:
        reading.logit_threshold = tuple(tensors["logit_threshold"].vector().tolist())
    if "soft_cap" in tensors:
        reading.soft_cap = finite_number(tensors["soft_cap"].floats(), f"soft_cap in {source}")
    for name in _SWITCHES:
        setattr(reading, name, name in tensors and bool(tensors[name].floats().any()))
    if "labels" in tensors and choices.labels is None:
        _read_labels(reading, source)
    if layers and not choices.transpose:
        reading.graph = read_network(reading, source)
    elif "clipped" in tensors:
        reading.graph = clipped_head(reading)
    rows = len(reading.weights)
    reading.first_padding_row = next(iter(_rows(tensors, "first_padding_row", rows)), None)
    reading.suppressed = _rows(tensors, "suppressed", rows)
    reading.suppressed_first = _rows(tensors, "suppressed_first", rows)
    return reading


def _range(tensors: Tensors, source: str) -> Domain:
    kind = str(tensors["range"].read())
    if kind not in _RANGE_ARRAYS:
        raise InputError(f"range in {source} must be one of {', '.join(_RANGE_ARRAYS)}")
    for name in _RANGE_ARRAYS[kind]:
        if name not in tensors:
            raise InputError(f"{source} has a {kind} range but no array named {name}")
    arrays = [tensors[name].floats() for name in _RANGE_ARRAYS[kind]]
    if kind == "ball":
        return Ball(_radius(tensors))
    if kind == "box":
        return Box(*arrays)
    norm = RMSNormRange(*arrays) if kind == "rmsnorm" else LayerNormRange(*arrays)
    return norm.with_radius(_radius(tensors)) if "radius" in tensors else norm


def _radius(tensors: Tensors) -> float:
    return finite_number(tensors["radius"].floats(), "the radius")


def _read_labels(reading: Reading, source: str) -> None:
    tensors = reading.tensors
    if tensors["labels"].dtype == "object":
        reading.warnings.append(f"the labels in {source} are pickled, so they are not read")
        return
    stored = tensors["labels"].read().reshape(-1).tolist()
    labels = [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in stored]
    if "exact_labels" in tensors:
        try:
            for k, label in json.loads(str(tensors["exact_labels"].read())).items():
                labels[int(k)] = label
        except (ValueError, IndexError, AttributeError) as error:
            raise InputError(f"exact_labels in {source} is damaged") from error
    reading.labels = labels


def _rows(tensors: Tensors, name: str, count: int) -> tuple[int, ...]:
    values = tensors[name].floats().reshape(-1) if name in tensors else ()
    return tuple(int(k) for k in values if 0 <= k < count)
