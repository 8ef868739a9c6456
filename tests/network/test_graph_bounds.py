"""Each bound of the kernel against exact arithmetic, on random graphs with every operator."""

from dataclasses import replace
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from certify.kernel.integers import integers
from certify.kernel.network.arithmetic import Multiplication, Round
from certify.kernel.network.bends import Bend
from certify.kernel.network.ceilings import Functions, Relaxation
from certify.kernel.network.curves import Curve
from certify.kernel.network.enclosures import Effort, Enclosure
from certify.kernel.network.forward import enclosed_features
from certify.kernel.network.linear import Matrix
from certify.kernel.network.numbers import as_fractions, fractions, joined
from certify.kernel.network.slack import Slack
from certify.model import operators as ops
from certify.model.graph import Node
from certify.model.whole import whole_model
from tests.network.networks import model_of

TANH = ops.Activation("tanh")


def numbers(random, spread, *shape):
    """They differ in size by up to 2^spread."""
    return random.normal(size=shape) * 2.0 ** random.integers(-spread, spread + 1, shape)


def random_model(random, *others, spread=0, products=False):
    """Every value has the shape (2, 2, 2), so each layer may read any earlier ones."""
    padded = replace(ops.Window.plain((3, 2)), pads=((1, 1), (0, 1)))
    layers = [
        ops.Convolution(numbers(random, spread, 2, 1, 3, 2), window=padded, groups=2),
        ops.Dense(numbers(random, spread, 2, 2), numbers(random, spread, 2)),
        ops.Scale(numbers(random, spread, 2, 1, 1), numbers(random, spread, 2)),
        ops.AveragePool(replace(padded, size=(2, 3), pads=((1, 0), (2, 0))), True),
        ops.MaxPool(padded),
        ops.Transpose((2, 0, 1)),
        ops.Select(random.integers(-1, 8, (2, 2, 2))),
        ops.LeakyRelu(random.choice([0, 0.1, -0.5])),
        *others,
    ]
    nodes = [Node.input((2, 2, 2))]
    for layer in random.permutation(layers):
        node, earlier = nodes[-1].then(layer), nodes[random.integers(len(nodes))]
        merge = ops.Product() if products and random.random() < 0.3 else ops.Sum()
        nodes.append(Node.of(merge, node, earlier) if random.random() < 0.5 else node)
    both = Node.of(ops.Concatenate(1), nodes[-1], nodes[2])
    return model_of(both.then(ops.Reshape((-1,)), ops.Dense(random.normal(size=(2, 16)))))


@pytest.mark.parametrize("seed", range(10))
def test_the_steps_compute_the_graph(seed):
    random = np.random.default_rng(seed)
    head = random_model(random, ops.Clip(-1, 2), ops.Activation("selu"), products=True)
    x = random.normal(size=8)
    z = enclosed_features(whole_model(head).network, integers(x), Effort(100))
    (expected,) = head.graph.forward(x[None], stop=head.graph.features)
    np.testing.assert_allclose((z.numerators / z.denominator).astype(float), expected, atol=1e-9)


@pytest.mark.parametrize("others", [[], [ops.Quantise(step=0.3)], [TANH]], ids=str)
@pytest.mark.parametrize("seed", range(5))
def test_a_short_enclosure_holds_a_long_one(seed, others):
    random = np.random.default_rng(seed)
    network = whole_model(random_model(random, *others, spread=3, products=True)).network
    point = np.array(random.integers(-999, 999, 8).tolist(), object), 777
    long = enclosed_features(network, point, Effort(400))
    for places in (2, 9, 40):
        short = enclosed_features(network, point, Effort(places))
        distance = abs(as_fractions(*short[:2]) - as_fractions(*long[:2])).max()
        assert distance + long.radius <= short.radius


@pytest.mark.parametrize(
    ("operator", "x"),
    [
        (Round(0.5, 1), [14]),
        (Round(0.5, 1), [18]),
        (Multiplication(), [640, -640]),
        (Curve(2), [0]),
    ],
    ids=str,
)
def test_a_radius_covers_the_corners_of_the_last(operator, x):
    """In 64ths, with a radius of three."""
    x, effort = np.array(x, object), Effort(60)
    found = operator.enclose(Enclosure(x, 64, Fraction(3, 64)), effort)
    for corner in product((-3, 3), repeat=len(x)):
        true = operator.enclose(Enclosure(x + corner, 64), effort)
        assert abs(as_fractions(*found[:2]) - as_fractions(*true[:2])) + true.radius <= found.radius


@pytest.mark.parametrize("limbs_at_once", [3, 100])
@pytest.mark.parametrize("spread", [None, 0, 60, 1000])
def test_limbs_give_the_products_of_integers(spread, limbs_at_once, monkeypatch):
    """Without a spread, every limb is the largest, and so the carries are the longest."""
    monkeypatch.setattr("certify.kernel.network.limbs.ENTRIES_AT_ONCE", 256 * limbs_at_once)
    random, shape = np.random.default_rng(0), (17, 256)
    weights = np.full(shape, 2.0**48 - 1) if spread is None else numbers(random, spread, *shape)
    matrix = Matrix(weights, np.zeros(17))
    for entries in ([2**63 - 1], [1 - 2**63], [-(2**63)], [0], [-1, 3**90, 0, -(7**40)]):
        x = Enclosure(np.resize(np.array(entries, object), 256), 3)
        fast, plain = (matrix.enclose(x, Effort(None, use_floats)) for use_floats in (True, False))
        assert (as_fractions(*fast[:2]) == as_fractions(*plain[:2])).all()


def random_node(random, network, spread):
    """Ranges, the lines of curves and a function with multipliers and tilts. None need be true."""
    count, inputs = network.variables, network.inputs
    ranges, lines = (numbers(random, spread, 1, count, k).astype(np.float32) for k in (2, 4))
    ranges = np.sort(ranges).astype(float)
    multipliers = abs(numbers(random, spread, 1, count, 2)) * (random.random((count, 2)) < 0.2)
    multipliers[:, :inputs] = 0
    is_open = (ranges[..., 0] < 0) & (ranges[..., 1] > 0)
    tilts = np.where(is_open, random.integers(-1, 256, count), -1)
    rows = {network.output: numbers(random, spread, 1, 16)}
    return ranges, lines.astype(float), Functions(rows, np.zeros(1), tilts, multipliers)


@pytest.mark.parametrize("float32", [False, True])
@pytest.mark.parametrize("spread", [0, 6, 12])
def test_floats_stay_on_the_safe_side_of_fractions(spread, float32):
    random, part = np.random.default_rng(spread), np.zeros(1, int)
    head = random_model(random, TANH, ops.Quantise(step=0.3), spread=spread)
    network = replace(whole_model(head).network, float32=float32)
    ranges, lines, function = random_node(random, network, spread)
    floats, exact = (
        Relaxation(network, box, ranges, lines) for box in (ranges[:, :8], fractions(ranges[:, :8]))
    )
    for k in range(network.output + 1):
        (low, high), (least, most) = floats.intervals.ends(k), exact.intervals.ends(k)
        assert (fractions(low) <= least).all() and (fractions(high) >= most).all()
    (ceiling,), (truth,) = floats.ceilings(part, function), exact.ceilings(part, function.exactly())
    (slack,) = Slack(floats, 1).of(part, function.magnitudes())
    assert truth < Fraction(ceiling) + Fraction(slack) and ceiling == pytest.approx(float(truth))


@pytest.mark.parametrize("seed", range(6))
def test_the_size_of_a_value_covers_its_ceilings(seed):
    random = np.random.default_rng(seed)
    network = whole_model(random_model(random, TANH, ops.Quantise(step=99))).network
    ranges, lines, _ = random_node(random, network, 3)
    node = Relaxation(network, ranges[:, :8], ranges, lines)
    slack = Slack(node, 1)
    for value, size in enumerate(network.sizes):
        zeros = np.zeros(size, int)
        for sign in (1, -1):
            ceilings = node.ceilings(zeros, Functions({value: sign * np.eye(size)}, zeros))
            assert (abs(ceilings) <= slack.sizes(value) * (1 + 1e-9)).all()


@pytest.mark.parametrize("seed", range(8))
def test_no_execution_leaves_its_intervals_or_exceeds_its_ceiling(seed):
    random, runs = np.random.default_rng(seed), 200
    network = whole_model(random_model(random, ops.Quantise(step=2.0**-8))).network
    network = replace(network, float32=True)
    box = random.normal(size=(1, 8, 1)) + np.array([0, 4.0**-seed])
    ranges = np.full((1, network.variables, 2), (-np.inf, np.inf))
    ranges[:, :8] = box
    node = Relaxation(network, box, ranges)
    for bend, units in network.units.items():
        ranges[:, units] = np.stack(node.intervals.unit_ends(bend), axis=-1)

    def noisy(k, read):
        operator, noise = network.step(k).operator, node.intervals.noise(k)
        x = joined(read)
        value = operator.forward(x) if isinstance(operator, Bend) else operator.times(x)
        value = value + getattr(operator, "bias", 0)
        if noise is not None:
            value = value + noise * random.choice([-1, 1], value.shape)
        low, high = node.intervals.ends(k)
        assert ((low <= value) & (value <= high)).all()
        return value

    features = network.run(np.where(random.random((runs, 8)) < 0.5, *box[0].T), noisy)
    function = random_node(random, network, 0)[2]._replace(tilts=None)
    for each in (function, function._replace(multipliers=None)):
        (ceiling,) = node.ceilings(np.zeros(1, int), each)
        assert (features @ each.rows[network.output][0]).max() <= ceiling
