"""The comparison of a graph with a runtime. Here the runtime is another graph."""

import pickle

import numpy as np
import pytest

from certify.kernel.errors import InputError
from certify.model.building import arithmetic
from certify.model.graph import Node, evaluate
from certify.model.operators import Activation, Clip, Dense, Opaque, Pick, Quantise, Relu, Scale
from certify.model.runtime import Runtime
from certify.model.translation import Translation
from certify.sources.choices import Choices
from certify.sources.graphs import read_translation

_random = np.random.default_rng(0)
W, B = _random.normal(size=(4, 3)), _random.normal(size=4)
HEAD, SOFTMAX = Dense(W, B, name="head"), Activation("softmax")


def line(*layers):
    nodes = [Node.input((3,))]
    for layer in layers:
        nodes.append(nodes[-1].then(layer))
    return nodes


def graph_of(read, real, shown=(-1,), entries=(0,), outputs=None):
    """The nodes `read`, compared with the nodes `real` at the positions `shown`."""

    def run(entry, batch, wanted):
        return [x.astype("f4") for x in evaluate({real[read.index(entry)]: batch}, wanted)]

    keys = {read[k]: real[k] for k in shown}
    runtime = Runtime(name="it", keys=keys, evaluate=run, entries=[read[k] for k in entries])
    model = Translation(outputs=outputs or {"y": read[-1]}, runtime=runtime)
    return read_translation(model, Choices(), "model").graph


class Rounding(Quantise):
    def apply(self, x):
        return np.round(super().apply(x) / self.step) * self.step


@pytest.mark.parametrize("ending", [[], [SOFTMAX], [Pick()]])
def test_wrong_graph_is_told_from_a_right_one(ending):
    read = line(HEAD, *ending)
    assert graph_of(read, read).self_test.note == "the whole model agrees with it"
    with pytest.raises(InputError, match="misread"):
        graph_of(read, line(Dense(W, B[::-1]), *ending))


def test_large_inputs_are_tried():
    with pytest.raises(InputError, match="misread"):
        graph_of(line(Relu(), HEAD), line(Clip(0, 100), HEAD))


def test_probabilities_beside_a_right_label_are_compared():
    read, real = line(HEAD, Scale(1.0), SOFTMAX), line(HEAD, Scale(1.01), SOFTMAX)
    for nodes in (read, real):
        nodes.append(nodes[1].then(Pick()))
    assert graph_of(read, real, shown=[4], outputs={"label": read[4]}).self_test.ran
    with pytest.raises(InputError, match="misread"):
        graph_of(read, real, shown=[3, 4], outputs={"label": read[4], "probabilities": read[3]})


def test_quantisation_is_allowed_for_and_no_more():
    read, rounding = line(Quantise(-4, 4, 1 / 32), HEAD), Rounding(-4, 4, 1 / 32)
    assert graph_of(read, line(rounding, HEAD)).self_test.ran
    with pytest.raises(InputError, match="misread"):
        graph_of(read, line(rounding, Dense(W, B + 0.5)))
    with pytest.raises(InputError, match="misread"):
        graph_of(line(Clip(-4, 4), HEAD), line(rounding, HEAD))


def test_quantised_graph_is_compared_at_each_node():
    """The head is blind to the misread layer."""
    blind, rounding = Dense(0 * W, B), Rounding(-4, 4, 1 / 32)
    read = line(Scale(1.0), Quantise(-4, 4, 1 / 32), blind)
    assert graph_of(read, line(Scale(1.0), rounding, blind), shown=[2, 3]).self_test.ran
    with pytest.raises(InputError, match="misread"):
        graph_of(read, line(Scale(1.1), rounding, blind), shown=[2, 3])


def test_opaque_values_come_from_the_runtime():
    def residual(layer, head=HEAD):
        start, inner = line(layer)
        return [start, inner, arithmetic("add", start, inner).then(head)]

    read, tanh = residual(Opaque("Mine", (3,))), Activation("tanh")
    test = graph_of(read, residual(tanh), shown=[1, 2]).self_test
    assert test.ran and test.note == "the model from sum on agrees with it"
    assert not graph_of(read, residual(tanh)).self_test.ran
    with pytest.raises(InputError, match="misread"):
        graph_of(read, residual(tanh, Dense(W)), shown=[1, 2])


def test_only_an_entry_that_determines_the_output_is_fed():
    start, inner = line(Relu())
    total = arithmetic("add", start, inner)
    read = [start, inner, total, total.then(HEAD)]
    assert not graph_of(read, read, entries=[1]).self_test.ran
    assert "from dense (head) on" in graph_of(read, read, entries=[1, 2]).self_test.note


def test_runtime_that_fails_is_named():
    read = line(HEAD)
    test = graph_of(read, [read[0], Node(Dense(W.T), (read[0],), None)]).self_test
    assert not test.ran and test.note.startswith("it cannot run it (")


def test_runtime_stays_at_hand_but_not_in_a_pickle():
    read, x = line(HEAD), _random.normal(size=(5, 3))
    graph = graph_of(read, read)
    np.testing.assert_allclose(graph.run(x), x @ W.T + B, atol=1e-5)
    copy = pickle.loads(pickle.dumps(graph))
    assert copy.self_test.ran and copy.runtime is None
    with pytest.raises(InputError, match="runtime is not at hand"):
        copy.run(x)
