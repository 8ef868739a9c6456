"""Lays the user's choices over what a reader found, and makes the head."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from certify.kernel.domains import LayerNormRange, RMSNormRange
from certify.kernel.errors import InputError
from certify.kernel.floats import Floats, as_floats
from certify.model.head import Head
from certify.model.origin import Origin
from certify.sources.choices import NO_BIAS, Choices
from certify.sources.guards import listed
from certify.sources.labels import read_labels
from certify.sources.models.chosen_tokenizer import choose_tokenizer
from certify.sources.models.own_range import set_range_plus_one
from certify.sources.reading import Reading
from certify.sources.reference import add_reference_class
from certify.sources.tensors import at_hand
from certify.sources.vectors import read_numbers


def finish(reading: Reading, choices: Choices, origin: Origin) -> Head:
    """`origin` says where the source is; the rest of it is filled in here."""
    if reading.graph is None or reading.graph.input_shape != choices.sample_shape():
        choices.forbid("input_shape", source=f"{origin.name}, as it is read")
    if choices.raw_output and not reading.raw_output:
        raise InputError(
            f"{origin.name} holds a head and not a model's own output, which VNN-LIB is about: "
            "name an ONNX model, or an export that was made with --raw-output"
        )
    _choose_bias(reading, choices)
    _choose_norm(reading, choices)
    add_reference_class(reading, choices)
    choose_tokenizer(reading, choices, origin.name)
    if isinstance(choices.labels, str | os.PathLike):
        count = len(reading.weights)
        reading.labels = read_labels(Path(choices.labels), count, reading.warnings.append)
    elif choices.labels is not None:
        reading.labels = list(map(str, choices.labels))
    if choices.logit_scale is not None:
        reading.unknown_scale, reading.temperature = None, 1.0
    reading.weights.flags.writeable = False
    return Head(
        reading.weights,
        reading.bias,
        labels=reading.labels,
        own_range=reading.own_range,
        scale=reading.scale if choices.logit_scale is None else choices.logit_scale,
        soft_cap=reading.soft_cap,
        multi_label=reading.multi_label or choices.multi_label,
        argmin=reading.argmin,
        chain=reading.graph,
        origin=replace(
            origin,
            options={**_portable(choices, reading), **origin.options},
            flags=choices.flags(),
            weight=reading.weight_name,
            bias=reading.bias_name,
            feature_names=reading.feature_names,
            vocabulary=reading.vocabulary,
            first_padding_row=reading.first_padding_row,
            warnings=tuple(reading.warnings) + origin.warnings,
            why=reading.why,
            dtype=reading.dtype,
            tied=reading.tied,
            range_note=reading.range_note,
            gain_plus_one=reading.gain_plus_one,
            former_ranges=reading.former_ranges,
            unknown_scale=reading.unknown_scale,
            temperature=reading.temperature,
            unknown_probability=reading.unknown_probability,
            unknown_rounding=reading.unknown_rounding,
            unknown_offset=reading.unknown_offset,
            logit_threshold=reading.logit_threshold,
            raw_output=reading.raw_output and choices.bias is None and choices.logit_scale is None,
            suppressed=reading.suppressed,
            suppressed_first=reading.suppressed_first,
            tokens=reading.tokens,
            pretrained=reading.pretrained,
        ),
    )


def _choose_bias(reading: Reading, choices: Choices) -> None:
    if isinstance(choices.bias, str) and choices.bias == NO_BIAS:
        reading.bias = reading.bias_name = None
    elif choices.bias is not None:
        reading.bias, reading.bias_name = _vector(choices.bias, reading, "--bias")
    n, d = reading.weights.shape
    if reading.bias is not None and reading.bias.size == d != n >= 2:
        change = "drop" if choices.transpose else "pass"
        raise InputError(
            f"the bias has {d} entries for {n} classes; if the weights are the wrong way round, "
            f"{change} --transpose"
        )


def _choose_norm(reading: Reading, choices: Choices) -> None:
    if choices.norm_kind is None:
        return
    gain, _ = _vector(choices.norm_gain, reading, "--norm-gain")
    shift = None
    if choices.norm_shift is not None:
        shift, _ = _vector(choices.norm_shift, reading, "--norm-shift")
    elif isinstance(choices.norm_gain, str) and choices.norm_gain.endswith((".weight", ".gamma")):
        module = choices.norm_gain.rpartition(".")[0]
        for name in (f"{module}.bias", f"{module}.beta"):
            if name in reading.tensors:
                raise InputError(f"the norm has a shift too: pass --norm-shift {name}")
    kind = LayerNormRange if choices.norm_kind == "layernorm" else RMSNormRange
    if choices.norm_plus_one:
        set_range_plus_one(reading, kind, gain, shift)
    else:
        reading.own_range, reading.former_ranges = kind(gain, shift), ()
        reading.gain_plus_one = False
    reading.range_note = "named by --norm-kind and --norm-gain"


def _vector(value: object, reading: Reading, flag: str) -> tuple[Floats, str | None]:
    """The numbers, and their name, from a tensor's name, a file's path or an array."""
    if isinstance(value, str) and value in reading.tensors:
        return reading.tensors[value].vector(), value
    if not isinstance(value, str | os.PathLike):
        return as_floats(value, flag), None
    if not os.path.exists(value):  # noqa: PTH110  (unlike Path.exists, never raises)
        fitting = [
            str(tensor)
            for tensor in at_hand(reading.tensors).values()
            if tensor.length == reading.weights.shape[0 if flag == "--bias" else 1]
        ]
        advice = f"; these have the right size: {listed(fitting)}" if fitting else ""
        raise InputError(f"{flag} {value}: the source has no such name, nor is it a file{advice}")
    return read_numbers(value), Path(value).name


def _portable(choices: Choices, reading: Reading) -> dict[str, Any]:
    """The choices as plain values that mean the same in any directory."""
    options = choices.given()
    for name in options.keys() & {"bias", "labels", "norm_gain", "norm_shift"}:
        value = options[name]
        is_name = isinstance(value, str) and (value in reading.tensors or value == NO_BIAS)
        if is_name and name != "labels":
            continue
        if isinstance(value, str | os.PathLike):
            options[name] = str(Path(value).absolute())
        elif name == "labels":
            options[name] = list(map(str, reading.labels or ()))
        else:
            options[name] = np.asarray(as_floats(value, name)).tolist()
    for name in options.keys() & {"base", "tokenizer"}:
        if not isinstance(options[name], str | os.PathLike):
            del options[name]
        elif Path(options[name]).exists():
            options[name] = str(Path(options[name]).absolute())
    return options
