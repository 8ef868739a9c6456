"""Models of Keras 2 and 3, in `.keras` and HDF5 files. Neither Keras nor their code is run."""

from dataclasses import replace
from pathlib import Path

from certify.kernel.errors import InputError
from certify.sources.chains.self_test import untested
from certify.sources.chains.several import read_chains
from certify.sources.choices import Choices
from certify.sources.files import read_tensors
from certify.sources.formats.keras_file import Saved, open_model
from certify.sources.formats.keras_graph import outputs
from certify.sources.formats.keras_layers import policy
from certify.sources.guards import listed, parsing
from certify.sources.reading import Reading
from certify.sources.tensors import Tensor, Tensors

_NO_RUNTIME = "Keras is not run, since loading a model in it can run the file's code"
# How the name of a kernel ends, and that of its bias.
_BIAS_OF = {"/kernel": "/bias", "/kernel:0": "/bias:0", "/vars/0": "/vars/1"}


def read_head(path: Path, choices: Choices) -> Reading:
    with parsing(path, "Keras or HDF5"), open_model(path) as (model, tensors):
        if model is None or not model.layers:
            return _read_arrays(path, model, tensors, choices)
        flows = outputs(model, choices.sample_shape())
    chains = {name: untested(flow.chain(), _NO_RUNTIME) for name, flow in flows.items()}
    reading = read_chains(chains, choices, str(path))
    narrow = {policy(layer) for layer in model.descendants()} & {"mixed_float16", "mixed_bfloat16"}
    if narrow:
        reading.warnings.append(
            f"the model computes in {min(narrow)}: the claim is about its weights as they are "
            "stored, before that rounding"
        )
    return reading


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
        name: _in_memory(one) for name, one in tensors.items() if one.length is not None
    }
    return reading


def _in_memory(tensor: Tensor) -> Tensor:
    return replace(tensor, read=tensor.read().copy)
