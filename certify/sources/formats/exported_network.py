"""The layers in an export. docs/network-certificate.md names the arrays."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from certify.kernel.errors import InputError, require
from certify.kernel.model import Model
from certify.kernel.network.hashing import chain_layers
from certify.model import operators as layers
from certify.model.graph import HeadedGraph, Node
from certify.model.lowering import NotANetwork, lowered
from certify.sources.reading import Reading
from certify.sources.tensors import Tensors

PREFIX = "network."


def network_arrays(head: Model, chain: HeadedGraph | None) -> dict[str, Any]:
    """Nothing, for a model that cannot be proved through."""
    with suppress(NotANetwork):
        whole = lowered(head, chain)
        assert chain and whole.network
        arrays = {"W": whole.weights, "b": whole.bias, "scale": whole.scale}
        arrays["inputs"] = whole.network.inputs
        for k, layer in enumerate(chain_layers(whole.network)):
            arrays |= {f"{k}.{name}": array for name, array in layer._asdict().items()}
        if chain.clipping:
            # No checker needs these. They let `load` tell the head from the layers again.
            unclipped = lowered(head, replace(chain, clipping=None)).network
            assert unclipped
            clip = chain.clipping if isinstance(chain.clipping, layers.Clip) else layers.Clip(0.0)
            arrays |= {"clip": (clip.lower, clip.upper), "before_head": len(unclipped.layers or ())}
        return {PREFIX + name: np.asarray(array) for name, array in arrays.items()}
    return {}


def read_network(reading: Reading, source: str) -> HeadedGraph:
    """The chain that gives the stored layers again."""
    tensors, n = reading.tensors, len(reading.weights)
    bias = np.zeros(n) if reading.bias is None else reading.bias
    try:
        chain = _chain(tensors, layers.Dense(reading.weights, bias))
        again = network_arrays(Model(reading.weights, bias, None, reading.scale, None), chain)
        stored = {name for name in tensors if name.startswith(PREFIX)}
        same = stored == again.keys() and all(
            np.array_equal(tensors[name].floats(), array) for name, array in again.items()
        )
        require(same, "they do not lead to W and b")
    except (KeyError, ValueError, TypeError, IndexError, OverflowError) as error:
        raise InputError(f"the layers in {source} are damaged: {error}") from error
    return chain


def clipped_head(reading: Reading) -> HeadedGraph:
    """Without its layers, an export must still keep a gate from passing on clipped logits."""
    clip = layers.Opaque("a ReLU or clip")
    features = Node.input(None).then(layers.Opaque("layers that the export lacks"))
    return _graph(features.then(layers.Dense(reading.weights, reading.bias)), clip)


def _graph(head: Node, clip: layers.Operator | None = None) -> HeadedGraph:
    tail = (head.then(clip),) if clip else ()
    return HeadedGraph((head, *tail)[-1], head=head, logits=head, tail=tail, clipping=clip)


def _chain(tensors: Tensors, head: layers.Dense) -> HeadedGraph:
    def array(name: str) -> Any:
        return tensors[PREFIX + name].floats()

    count = sum(name.startswith(PREFIX) and name.endswith(".leak") for name in tensors)
    clips = [layers.Clip(*array("clip").tolist())] if PREFIX + "clip" in tensors else []
    steps: list[layers.Operator] = []
    for k in range(int(array("before_head")) if clips else count):
        weights, bias, leak = (array(f"{k}.{name}") for name in ("weights", "bias", "leak"))
        steps.append((layers.Scale if weights.ndim == 1 else layers.Dense)(weights, bias))
        if leak != 1:
            steps.append(layers.LeakyRelu(float(leak)) if leak else layers.Relu())
    return _graph(Node.input((int(array("inputs")),)).then(*steps, head), *clips)
