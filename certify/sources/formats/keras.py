"""Models of Keras 2 and 3: `.keras` files and folders, and HDF5 files."""

from dataclasses import replace
from pathlib import Path

from certify.kernel.errors import InputError
from certify.model.operators import Shape
from certify.model.translation import Translation
from certify.sources.choices import Choices
from certify.sources.files import read_tensors
from certify.sources.formats.keras_file import Saved, open_model
from certify.sources.formats.keras_graph import Walk
from certify.sources.formats.keras_runtime import runtime_of
from certify.sources.graphs import read_translation
from certify.sources.guards import listed, parsing
from certify.sources.reading import Reading
from certify.sources.tensors import Tensors

# How the name of a kernel ends, and that of its bias.
_BIAS_OF = {"/kernel": "/bias", "/kernel:0": "/bias:0", "/vars/0": "/vars/1"}
_NARROW_POLICIES = ("mixed_bfloat16", "bfloat16", "mixed_float16", "float16")


def read_head(path: Path, choices: Choices) -> Reading:
    with parsing(path, "Keras or HDF5"), open_model(path) as (model, version, tensors):
        if model is None or not model.layers:
            return _read_arrays(path, model, tensors, choices)
        translation = _translation(path, model, version, choices.sample_shape())
    reading = read_translation(translation, choices, str(path))
    if (policy := _narrowest_policy(model)).startswith("mixed"):
        reading.warnings.append(
            f"the model computes in {policy}: the claim is about its weights as they are "
            "stored, before that rounding"
        )
    return reading


def translate(path: Path) -> Translation:
    with parsing(path, "Keras"), open_model(path) as (model, version, _):
        if model is None or not model.layers:
            raise InputError(f"{path} holds arrays, but no Sequential or functional model")
        return _translation(path, model, version, None)


def _translation(path: Path, model: Saved, version: int, shape: Shape | None) -> Translation:
    walk, precision = Walk(model, version, shape), _narrowest_policy(model).removeprefix("mixed_")
    return Translation(
        outputs=walk.outputs,
        runtime=runtime_of(path, model, walk, precision),
        categorical=len(walk.outputs) == 1 and "categorical" in model.loss.lower(),
    )


def _narrowest_policy(model: Saved) -> str:
    used = {layer.policy for layer in model.descendants()}
    return next((policy for policy in _NARROW_POLICIES if policy in used), "float32")


def _read_arrays(path: Path, model: Saved | None, tensors: Tensors, choices: Choices) -> Reading:
    """A file that does not say how its arrays are used."""
    kernels = {
        name: name.removesuffix(ending) + bias_ending
        for name, tensor in tensors.items()
        for ending, bias_ending in _BIAS_OF.items()
        if name.endswith(ending) and len(tensor.shape) == 2 and "optimizer" not in name
    }
    if choices.weight is None and (kernels or model is not None):
        lack = "no layers" if model is None else f"a {model.kind}, whose layers only its code joins"
        raise InputError(
            f"{path} holds Keras weights, but {lack}: save a Sequential or functional model with "
            "model.save(), or pass --transpose and --weight with the kernel that gives the logits: "
            + (listed([str(tensors[name]) for name in kernels]) or "it has none")
        )
    if choices.weight not in kernels:
        reading = read_tensors(tensors, choices, str(path))
    elif choices.transpose:
        reading = Reading.of(tensors[choices.weight], tensors, "named by --weight", transpose=True)
        if kernels[choices.weight] in tensors:
            reading.set_bias(tensors[kernels[choices.weight]])
        reading.range_note = "nothing says which layer comes before this tensor"
        reading.warnings.append(f"{path} does not say what follows {choices.weight}")
    else:
        raise InputError(f"Keras stores {choices.weight} as features by classes: pass --transpose")
    # --bias and the norm's flags are looked up after the file is closed.
    reading.tensors = {
        name: replace(one, read=one.read().copy)
        for name, one in tensors.items()
        if one.length is not None
    }
    return reading
