"""What graphs add to the split rule, by hand: each part at its very edge, and corrupted."""

from decimal import Context
from fractions import Fraction

import numpy as np
import pytest

from certify import InputBox, InputError, prove
from certify.kernel.network.tree import INTERIOR
from certify.kernel.network.walk import Stretch
from certify.kernel.rules.combination import Refutation
from certify.kernel.rules.point import Witness
from certify.kernel.rules.spanning import Spanning
from certify.model.graph import Node
from certify.model.operators import (
    Activation,
    Dense,
    LeakyRelu,
    MaxPool,
    Product,
    Quantise,
    Relu,
    Reshape,
    Scale,
    Select,
    Window,
)
from tests.kernel.checkers import REJECTED, UNREADABLE, VALID, agreed, first
from tests.kernel.editing import Draft
from tests.network.networks import dense_model, model, model_of
from tests.network.trees import BOX, ROOT_BOUNDS, TWINS, judged_on, node, tree, written

UNIT = InputBox(0, 1)
# Class 0 scores the one feature, and class 1 scores 0. So class 0 wins where it exceeds the margin.
HEAD = Dense([[1.0], [0]])
GRID = Quantise(step=0.25)
# A line that is clear of its curve by this must be accepted.
CLEAR = 2.0**-17


def scoring(*layers, shape=(1,)):
    return model(shape, *layers, HEAD)


def leaf(**lists):
    return node(weights={1: 1}, **lists)


def assert_ceiling(head, nodes, ceiling, domain=BOX, **asked):
    """The tree refutes at the least margin that is not below it, and not at the float before."""
    least = float(ceiling) if float(ceiling) >= ceiling else np.nextafter(float(ceiling), np.inf)
    assert judged_on(head, tree(*nodes), domain, margin=least, **asked).code == VALID
    below = judged_on(head, tree(*nodes), domain, margin=np.nextafter(least, -np.inf), **asked)
    assert below.code == REJECTED and "not closed" in below.message


def assert_broken(head, nodes, rule, domain=BOX, margin=99.0, **asked):
    answer = judged_on(head, tree(*nodes), domain, margin=margin, **asked)
    assert answer.code == REJECTED and rule in answer.message


# Its unit is x - x, which is 0, but has the interval [-2, 2].
CANCELLING = Dense([[1.0], [1]]), Dense([[1.0, -1]]), Relu()
WIDE = {2: -2, 3: 2}


def test_an_interval_lets_nothing_cancel():
    assert_ceiling(scoring(*CANCELLING), [leaf(intervals=WIDE)], 1)
    assert_ceiling(scoring(*CANCELLING), [leaf(bounds={2: 0, 3: 0})], 0)


@pytest.mark.parametrize(
    ("lists", "rule"),
    [
        ({"intervals": WIDE | {3: 2 - 2.0**-23}}, "bound on a unit"),
        ({"intervals": WIDE | {2: 2.0**-23 - 2}}, "bound on a unit"),
        # Were the unit's own range used to cut its interval, this would prove itself.
        ({"intervals": {2: 1, 3: 1}}, "bound on a unit"),
        ({"intervals": WIDE, "bounds": {3: 2}}, "one end twice"),
        ({"intervals": WIDE | {3: np.nan}}, "no normal float32"),
        ({"intervals": WIDE | {3: np.inf}}, "no normal float32"),
        ({"intervals": {3: 2, 2: -2}}, "increasing"),
        ({"intervals": {1: 0} | WIDE}, "no such unit"),
        ({"intervals": WIDE | {2**63 - 1: 0}}, "no such unit"),
        ({"intervals": WIDE, "lines": {4: 0}}, "no curve's"),
        ({"intervals": WIDE, "tilts": {3: b"a"}}, "neither a bound nor a leaf"),
    ],
)
def test_a_corrupted_interval_is_rejected(lists, rule):
    assert_broken(scoring(*CANCELLING), [leaf(**lists)], rule)


def test_intervals_are_cut_to_the_ranges_of_earlier_units():
    head = scoring(*CANCELLING, Scale(1, -1), Relu())
    assert_ceiling(head, [leaf(bounds={2: 0, 3: 0}, intervals={5: -1})], 0)
    assert_broken(head, [leaf(intervals=WIDE | {5: -1})], "layer 1")


def kinked(leak, weight, *after):
    """`x - weight * h` for the rectified x, which the lower line `x / weight` brings to 0."""
    mix = Dense([[-weight, 1.0]], [-2])
    return scoring(Dense([[1.0], [1]], [0, 2]), LeakyRelu(leak), mix, *after)


KINK = {2: -1, 3: 1, 4: 1}


@pytest.mark.parametrize(("leak", "weight", "tilt"), [(0, 5, 51), (0.25, 2, 85), (0, 1, 255)])
def test_a_tilt_is_the_exact_slope_of_a_leaf_or_of_one_bound(leak, weight, tilt):
    right, wrong = bytes([tilt]), bytes([tilt - 1])
    head, deeper = kinked(leak, weight), kinked(leak, weight, Relu())
    assert_ceiling(head, [leaf(bounds=KINK, tilts={0: right})], 0)
    assert_broken(head, [leaf(bounds=KINK, tilts={0: wrong})], "not closed", margin=2.0**-9)
    assert_ceiling(deeper, [leaf(bounds=KINK | {7: 0}, tilts={7: right})], 0)
    for tilts in ({7: wrong}, {0: right}):
        assert_broken(deeper, [leaf(bounds=KINK | {7: 0}, tilts=tilts)], "layer 1")


@pytest.mark.parametrize(
    ("nodes", "rule"),
    [
        ([leaf(bounds=KINK, tilts={0: b"33"})], "one for each"),
        ([leaf(bounds=KINK, tilts={3: b"3"})], "one for each"),
        ([leaf(bounds=KINK, tilts={5: b"3"})], "neither a bound nor a leaf"),
        ([leaf(bounds=KINK, tilts={-(2**63): b"3"})], "no such unit"),
        ([node(0, bounds=KINK, tilts={0: b"3"}), leaf(), leaf()], "neither a bound nor a leaf"),
    ],
)
def test_corrupted_tilts_are_rejected(nodes, rule):
    assert_broken(kinked(0, 5), nodes, rule)


TANH = Activation("tanh")
# On [0, 1], tanh lies between 0 and z.
SPAN, LINES = {2: 0, 3: 1}, {4: 0, 5: -CLEAR, 6: 1, 7: CLEAR}


def test_a_curve_gives_way_to_its_stored_lines():
    assert_ceiling(scoring(TANH), [leaf(bounds=SPAN, lines=LINES)], 1 + CLEAR, UNIT)
    assert_ceiling(scoring(TANH, Scale(-1)), [leaf(bounds=SPAN, lines=LINES)], CLEAR, UNIT)


@pytest.mark.parametrize(
    ("bounds", "lines", "rule"),
    [
        (SPAN, LINES | {7: -(2.0**-100)}, "line of layer 0"),
        (SPAN, LINES | {5: 2.0**-100}, "line of layer 0"),
        (SPAN, LINES | {4: 0.77}, "line of layer 0"),
        # It is above the curve at both ends.
        (SPAN, LINES | {6: 0.77, 7: 0.07}, "line of layer 0"),
        (SPAN | {2: -0.125}, LINES, "line of layer 0"),
        (SPAN | {3: 3e38}, LINES | {4: 2.0**-120}, "line of layer 0"),
        (SPAN, {4: 0, 6: 1, 7: CLEAR}, "lacks a line"),
        ({2: 0}, LINES, "lacks a bound"),
        (SPAN, LINES | {7: np.inf}, "no normal float32"),
        (SPAN, LINES | {4: 1e-45}, "no normal float32"),
        (SPAN, {3: 0} | LINES, "no such unit"),
        (SPAN, LINES | {8: 0}, "no such unit"),
    ],
)
def test_a_corrupted_line_is_rejected(bounds, lines, rule):
    assert_broken(scoring(TANH), [leaf(bounds=bounds, lines=lines)], rule, UNIT)


def test_the_parts_of_a_curve_have_their_own_lines_and_multipliers():
    head, box, level = scoring(TANH), InputBox(0, 17 / 32), {5: 0.46, 6: 0, 7: 0.49}
    root = node(1, 0.5, bounds={2: 0, 3: 17 / 32}, lines=LINES)
    assert_ceiling(head, [root, leaf(multipliers={3: 1}), leaf(lines=level)], 0.5 + CLEAR, box)
    wrong_side = [root, leaf(multipliers={2: 1}), leaf(lines=level)]
    assert_broken(head, wrong_side, "leaf 1", box, margin=0.51)
    assert_broken(head, [root, leaf(lines=level), leaf(lines=level)], "line of layer 0", box)


def pooled(leak):
    """On OFF both rectifiers are off, so without a leak the unit of their maximum is 0."""
    pool = Select(np.array([[1, 0]])), MaxPool(Window.plain((2,))), Reshape((1,))
    return scoring(LeakyRelu(leak), *pool, shape=(2,))


OFF, ALL_DECIDED = InputBox(-(2.0**-80), -(2.0**-90)), {5: -(2.0**-91), 7: -(2.0**-91), 9: 0}


def test_a_maximum_of_relus_that_are_off_needs_no_fractions(monkeypatch, tmp_path):
    item = tree(leaf(intervals=ALL_DECIDED | {5: 0, 7: 0}))
    paths = written(tmp_path / "net", pooled(0), item, InputBox(-2, -1), margin=1)
    assert agreed(*paths).code == VALID
    monkeypatch.delattr(Stretch, "_exact")
    assert first(*paths).code == VALID


@pytest.mark.parametrize("leak", [0.5, 2.0**-1000])
def test_a_leak_is_never_taken_for_none(leak):
    assert_broken(pooled(leak), [leaf(intervals=ALL_DECIDED)], "layer 1", OFF)


def test_a_maximum_is_its_second_half_plus_a_relu():
    pool = MaxPool(Window.plain((2,))), Reshape((1,))
    head, box, ends = scoring(*pool, shape=(1, 2)), InputBox(0, [1, 3]), {4: -3, 5: 1}
    assert_ceiling(head, [leaf(intervals=ends)], 3.25, box)
    assert_ceiling(head, [node(2, bounds=ends), leaf(), leaf()], 3, box)
    for name in ("bounds", "intervals"):
        assert_broken(head, [leaf(**{name: ends | {5: 1 - 2.0**-24}})], "bound on a unit", box)
    # A multiplier or a tilt turns the lower line from b to a, whose least value is higher.
    lowest, box = scoring(*pool, Scale(-1), shape=(1, 2)), InputBox([1, 0], [2, 4])
    assert_ceiling(lowest, [leaf(bounds={4: -3, 5: 2})], 0, box)
    assert_ceiling(lowest, [leaf(bounds={4: -3, 5: 2}, multipliers={5: 1})], -1, box)
    assert_ceiling(lowest, [leaf(bounds={4: -3, 5: 2}, tilts={0: b"\xff"})], -1, box)


@pytest.mark.parametrize("name", ["bounds", "intervals"])
def test_a_rounding_has_the_noise_of_one_step(name):
    assert_ceiling(scoring(GRID, Scale(-3)), [leaf()], 0.75, UNIT)
    head, ends = scoring(GRID, Relu()), {2: -0.25, 3: 1.25}
    assert judged_on(head, tree(leaf(**{name: ends})), UNIT, margin=2).code == VALID
    for change in ({2: 2.0**-26 - 0.25}, {3: 1.25 - 2.0**-23}):
        assert_broken(head, [leaf(**{name: ends | change})], "bound on a unit", UNIT)


@pytest.mark.parametrize(
    ("eighths", "nudge", "value"),
    [(3, 0, 0.5), (5, 0, 0.5), (-1, 0, 0), (-3, 0, -0.5), (5, 1, 0.75), (3, -1, 0.25)],
)
def test_a_witness_is_rounded_to_the_nearest_step_and_in_a_tie_to_the_even(eighths, nudge, value):
    head, witness = scoring(GRID), Witness(0, (eighths * 3**300 + nudge,), 8 * 3**300)
    assert judged_on(head, witness, margin=np.nextafter(value, -1)).code == VALID
    assert judged_on(head, witness, margin=value).code == REJECTED


def test_a_witness_that_the_last_digits_of_a_curve_decide():
    """The sigmoid of ln 3 is 3/4, and its slope there is 3/16."""
    below = int(Fraction(Context(prec=150).ln(3)) * 2**400)
    head, box = scoring(Activation("sigmoid")), InputBox(0, 2)
    assert judged_on(head, Witness(0, (below + 2**339,), 2**400), box, margin=0.75).code == VALID
    assert judged_on(head, Witness(0, (below,), 2**400), box, margin=0.75).code == REJECTED


def test_a_product_has_witnesses_but_no_trees():
    x = Node.input((1,))
    head = model_of(Node.of(Product(), x, x).then(HEAD))
    assert judged_on(head, Witness(0, (-(2**400) - 1,), 2**401), margin=0.25).code == VALID
    assert judged_on(head, Witness(0, (-1,), 2), margin=0.25).code == REJECTED
    assert_broken(head, [leaf()], "product")


U, FLUSHES = Fraction(9, 2**27), Fraction(1, 2**90)


def after_head(value, terms, operations=0):
    """The head is a sum of one term, with 8 operations to spare."""
    return value + (operations + 9) * U * terms + FLUSHES


@pytest.mark.parametrize(
    ("layers", "lists", "ceiling"),
    [
        ([HEAD], {}, after_head(1, 1)),
        ([Scale(-1, 1), HEAD], {}, after_head(1 + 18 * U, 2 + 18 * U, 9)),
        ([Scale(2, shift_terms=np.array(8.0)), HEAD], {}, after_head(2 + 90 * U, 10 + 90 * U, 9)),
        ([HEAD, Scale(2)], {}, after_head(2 + 18 * U, 2 + 18 * U, 9)),
        ([Relu(), HEAD], {"bounds": {2: 0}}, after_head(1, 1)),
        ([LeakyRelu(0.5), HEAD], {"bounds": {2: 0}}, after_head(1 + 8 * U, 1 + 8 * U)),
        ([GRID, HEAD], {}, after_head(*[Fraction(5, 4) + 9 * U] * 2, 9)),
        (
            [TANH, HEAD],
            {"bounds": SPAN, "lines": LINES},
            after_head(1 + Fraction(2 * CLEAR), 1 + Fraction(CLEAR)),
        ),
    ],
    ids=["head", "shift", "norm", "scale", "relu", "leak", "rounding", "curve"],
)
def test_the_noise_of_float32(layers, lists, ceiling):
    assert_ceiling(model((1,), *layers), [leaf(**lists)], ceiling, UNIT, precision="fp32")


def test_float32_must_not_overflow():
    asked = {"margin": 2.0**127, "precision": "fp32"}
    assert judged_on(scoring(), tree(leaf()), InputBox(0, 2.0**125), **asked).code == VALID
    for end in (2.0**126, 1e300):
        assert_broken(scoring(), [leaf()], "overflow", InputBox(-end, 0), **asked)


def test_equal_rows_need_not_tie_in_float32():
    twins, cancelling = Dense([[3.0], [3]]), Refutation(0, (1,), (1,))
    assert judged_on(model((1,), twins), cancelling).code == VALID
    assert judged_on(model((1,), twins), cancelling, precision="fp32").code == REJECTED
    with pytest.raises(InputError, match="may round differently"):
        prove(model((1,), twins, Relu()), BOX, precision="fp32")


def test_a_span_is_of_the_head_that_float32_leaves():
    head, span = model((1,), Dense([[0.0], [1], [-1]], [-9, 0, 0])), (0, (1, 2), (5, 5), 1)
    assert judged_on(head, Spanning(*span, 0.5, 1.0)).code == VALID
    assert judged_on(head, Spanning(*span, 1e6, 1.0), precision="fp32").code == REJECTED


def hollow(low=-0.5, high=0.5, **lists):
    """For TWINS: the inputs from `low` to `high` get no proof of their own."""
    below, above = leaf(bounds={3: 0, 5: 0}), leaf(bounds={2: 0, 4: 0})
    root = node(0, low, bounds={i: 2 * end for i, end in ROOT_BOUNDS.items()})
    return [root, below, node(0, high), node(INTERIOR, **lists), above]


def test_an_interior_leaf_needs_no_ceiling():
    answer = judged_on(dense_model(TWINS), tree(*hollow()))
    assert (answer.unargmaxable, answer.always_loses) == ((0,), ())


def test_an_interior_leaf_cannot_hide_the_input_0():
    head, nodes = scoring(Scale(-1)), [node(0, 0.5), node(INTERIOR), leaf()]
    assert judged_on(head, tree(*nodes), UNIT).code == VALID
    assert_broken(head, nodes, "scaling", UNIT, margin=-5e-324)


def test_an_interior_leaf_may_touch_a_face_that_scaling_leads_away_from():
    head, root = dense_model(TWINS), node(0, 0.5, bounds={2: 0, 4: 0})
    assert judged_on(head, tree(root, node(INTERIOR), leaf()), UNIT).code == VALID
    assert_broken(head, [root, leaf(), node(INTERIOR)], "touches a face", UNIT)


@pytest.mark.parametrize(
    ("matrices", "nodes", "asked", "rule"),
    [
        (TWINS, hollow(low=-1), {}, "touches a face"),
        (TWINS, hollow(high=1), {}, "touches a face"),
        (TWINS, hollow(weights={1: 1}), {}, "has a weight"),
        (TWINS, hollow(tilts={0: b"33"}), {}, "neither a bound nor a leaf"),
        (TWINS, hollow(), {"precision": "fp32"}, "scaling"),
        ([TWINS[0] + [0, 5e-324], TWINS[1]], hollow(), {}, "scaling"),
    ],
)
def test_a_corrupted_interior_leaf_is_rejected(matrices, nodes, asked, rule):
    assert_broken(dense_model(matrices), nodes, rule, **asked)


@pytest.mark.parametrize(("layer", "lists"), [(GRID, {}), (TANH, {"bounds": SPAN, "lines": LINES})])
def test_roundings_and_curves_do_not_scale(layer, lists):
    nodes = [node(0, 0.5, **lists), node(INTERIOR), leaf()]
    assert_broken(scoring(layer), nodes, "scaling", UNIT)


@pytest.mark.parametrize(
    ("head", "nodes", "asked", "version"),
    [
        (scoring(GRID), [leaf()], {}, 2),
        (scoring(), [leaf()], {"precision": "fp32"}, 3),
        (scoring(*CANCELLING), [leaf(intervals=WIDE)], {}, 3),
        (kinked(0, 5), [leaf(bounds=KINK, tilts={0: b"3"})], {}, 3),
        (scoring(TANH), [leaf(bounds=SPAN, lines=LINES)], {}, 3),
        (scoring(), [node(0, 0.5), node(INTERIOR), leaf()], {}, 3),
    ],
)
def test_a_file_has_the_first_version_that_can_hold_it(head, nodes, asked, version, tmp_path):
    written(tmp_path / "net", head, tree(*nodes), UNIT, margin=9, **asked)
    draft = Draft("net", tmp_path)
    assert (draft["manifest"]["version"], draft.answer(tmp_path).code) == (version, VALID)
    draft["manifest"]["version"] = 5 - version
    assert draft.answer(tmp_path).code == UNREADABLE


def test_a_newer_list_is_whole_and_has_an_entry(tmp_path):
    root = leaf(intervals=SPAN, lines=LINES)
    written(tmp_path / "net", scoring(TANH), tree(root), UNIT, margin=9)
    for name in ("counts", "ids", "values"):
        draft = Draft("net", tmp_path)
        del draft[f"tree.lines.{name}"]
        assert draft.answer(tmp_path).code == UNREADABLE
    draft = Draft("net", tmp_path)
    draft["tree.lines.counts"][:] = 0
    draft |= {name: draft[name][:0] for name in ("tree.lines.ids", "tree.lines.values")}
    assert draft.answer(tmp_path).code == UNREADABLE


@pytest.mark.parametrize("tilts", [{0: b"3"}, {}])
@pytest.mark.parametrize("kind", ["u1", "u2", "i4", "i8"])
@pytest.mark.parametrize(
    "name", ["bounds.ids", "bounds.counts", "weights.ids", "weights.values.lengths", "sizes"]
)
def test_the_indices_of_lists_may_be_narrow_beside_a_newer_list(tilts, name, kind, tmp_path):
    written(tmp_path / "net", kinked(0, 5), tree(leaf(bounds=KINK, tilts=tilts)), margin=9)
    draft, may_be_narrow = Draft("net", tmp_path), tilts and name != "sizes"
    assert draft[f"tree.{name}"].dtype == ("u1" if may_be_narrow else "i8")
    draft[f"tree.{name}"] = draft[f"tree.{name}"].astype(kind)
    is_valid = kind == "i8" or (may_be_narrow and kind != "i4")
    assert draft.answer(tmp_path).code == (VALID if is_valid else UNREADABLE)


@pytest.mark.parametrize("wide_bound", [False, True])
def test_narrow_ids_do_not_wrap_in_a_network_with_more_units(wide_bound, tmp_path):
    many = 2**16
    head = scoring(Relu(), Dense(np.ones((many, 1))), Relu(), Select(np.array([0])), Relu())
    lower_ends = dict.fromkeys(range(4, 2 * many + 6, 2), 0)
    bounds = {2: 0} | ({4 + 2 * many: lower_ends.pop(4 + 2 * many)} if wide_bound else {})
    item = tree(leaf(bounds=bounds, intervals=lower_ends))
    paths = written(tmp_path / "net", head, item, InputBox(0.5, 1), margin=2)
    assert Draft("net", tmp_path)["tree.bounds.ids"].dtype == ("i8" if wide_bound else "u1")
    assert first(*paths).code == VALID


def test_narrow_counts_may_add_up_to_more_than_their_type_holds(tmp_path):
    head, ends = scoring(*CANCELLING), {2: 0, 3: 0}
    nodes = [node(0, intervals=WIDE)] * 255 + [leaf(bounds=ends)] * 256
    written(tmp_path / "net", head, tree(*nodes), margin=0.5)
    draft = Draft("net", tmp_path)
    for name in ("bounds", "intervals", "weights"):
        counts = draft[f"tree.{name}.counts"]
        assert counts.dtype == "u1" and counts.sum() > 255
    assert draft.answer(tmp_path).code == VALID
    draft["tree.weights.values.bytes"][-1] = 0
    assert "leaf 510 is not closed" in draft.answer(tmp_path).message


@pytest.mark.parametrize(("kind", "length"), [("u1", 8), ("u1", 255), ("u2", 65535)])
def test_narrow_lengths_may_add_up_to_more_than_their_type_holds(kind, length, tmp_path):
    nodes = [node(0, intervals=WIDE)] * 32 + [leaf()] * 33
    written(tmp_path / "net", scoring(*CANCELLING), tree(*nodes), margin=9)
    draft = Draft("net", tmp_path)
    draft["tree.weights.values.lengths"] = np.full(33, length, kind)
    # The last weight is 1, and then the least integer of its length.
    for last, code in ((1, VALID), (-(2 ** (8 * length - 1)), REJECTED)):
        data = b"".join(x.to_bytes(length, "little", signed=True) for x in [1] * 32 + [last])
        draft["tree.weights.values.bytes"] = np.frombuffer(data, np.uint8)
        assert draft.answer(tmp_path).code == code


def test_every_slice_of_a_tree_has_its_form_checked(monkeypatch):
    monkeypatch.setattr("certify.kernel.network.tree.ENTRIES_AT_ONCE", 1)
    for broken in range(3):
        nodes = [node(0, bounds=KINK), leaf(), leaf()]
        nodes[broken]["bounds"] |= {2**16 - 1: 0}
        assert_broken(kinked(0, 5), nodes, "no such unit")


def test_a_tree_of_one_bare_leaf_is_not_closed():
    assert_broken(scoring(), [node()], "not closed")
