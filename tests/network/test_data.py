"""Seen in the data, possible but never seen, and impossible."""

import numpy as np
import pytest

from certify import Ball, Box, Head, InputBox, InputError, LayerNormRange, check, prove
from certify.model.operators import Dense, Reshape
from tests.cases import gaussian_head
from tests.network.networks import dense_model, model

# Class 0 wins where x0 > 0.5, class 1 where x1 > 0.5, class 2 elsewhere, and class 3 nowhere.
NET = dense_model([np.eye(2, 3), np.array([[1, 0, 0], [0, 1, 0], [0, 0, 0.5], [1, 0, -2]])])
BOX = InputBox(0, 1)
ROWS = np.array([[0.9, 0.1], [0.1, 0.2], [0.5, 0.5], [0.0, 7.0]])


def sightings(result):
    return result.data.seen, result.data.never_seen, result.data.rows, result.data.outside


def test_three_answers():
    result = prove(NET, BOX, data=ROWS)
    assert sightings(result) == sightings(check(result, NET, data=ROWS)) == ((0, 2), (1,), 4, 1)
    assert (result.unargmaxable, result.decided_by["data"]) == ((3,), 2)
    assert result.witness(0) == tuple(ROWS[0].astype(np.float32).tolist())
    assert "1 of the data's 4 rows lie outside" in result.warnings[0]


def test_a_narrow_win_is_seen_but_the_witness_has_room():
    result = prove(NET, BOX, data=[[np.nextafter(0.5, 1), 0], [np.nan, 0]])
    assert sightings(result) == ((0,), (1, 2), 2, 1) and result.witness(0)[0] > 0.9


@pytest.mark.parametrize(
    "text",
    [
        "0.9,0.1\n0.1,0.2\n",
        "Flowers\n\nlength;width;label\n0,9;0,1;1\n0,1;0,2;0\n",
        ",a,b,species\n0,0.9,0.1,iris\n1,0.1,0.2,rose\n",
        "a\tb\ttarget\r\n0.9\t0.1\t1\r\n0.1\t0.2\t1\r\n",
    ],
)
def test_tables(text, tmp_path):
    (tmp_path / "rows.csv").write_text(text)
    assert sightings(prove(NET, BOX, data=tmp_path / "rows.csv")) == ((0, 2), (1,), 2, 0)


def test_arrays(tmp_path):
    np.savez(tmp_path / "d.npz", x_train=ROWS[:1], x_test=ROWS[1:], y_train=np.eye(2), n=[1, 2, 3])
    np.save(tmp_path / "d.npy", np.eye(2, dtype=np.uint8))
    assert sightings(prove(NET, BOX, data=tmp_path / "d.npz")) == ((0, 2), (1,), 4, 1)
    assert sightings(prove(NET, BOX, data=tmp_path / "d.npy")) == ((0, 1), (2,), 2, 0)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,2,3\n1,2,3\n", "3 columns, and the model takes 2 inputs"),
        ("a,label\n1,2\n", "besides label"),
        ("a,b\n1,2\n1,oops\n3,4\n", "line 3"),
        ("a,b\n", "no rows"),
    ],
)
def test_bad_tables(text, cause, tmp_path):
    (tmp_path / "rows.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        prove(NET, BOX, data=tmp_path / "rows.csv")


def test_bad_arrays():
    images = model((3, 2, 2), Reshape((-1,)), Dense(np.eye(2, 12)))
    for data, cause in ((np.zeros((1, 2, 2, 3)), "axes"), (np.zeros((1, 5)), "rows of 12 inputs")):
        with pytest.raises(InputError, match=cause):
            prove(images, BOX, data=data)


HEAD = gaussian_head(12, 3)
FEATURES = np.random.default_rng(0).normal(size=(8, 3))


@pytest.mark.parametrize(
    ("asked", "shown"),
    [
        ({}, lambda logits: logits.argmax(axis=1)),
        ({"argmin": True}, lambda logits: logits.argmin(axis=1)),
        ({"top_k": 3}, lambda logits: np.argsort(-logits, axis=1)[:, :3]),
        ({"margin": -0.5}, lambda x: np.nonzero(x > x.max(axis=1, keepdims=True) - 0.5)[1]),
        (
            {"min_probability": 0.2},
            lambda x: np.nonzero(np.exp(x) > 0.2 * np.exp(x).sum(axis=1, keepdims=True))[1],
        ),
        ({"logit_threshold": 1.0}, lambda x: np.nonzero(np.hstack([x > 1, x < 1]))[1]),
    ],
)
def test_features_for_every_question(asked, shown):
    result = prove(HEAD, Box(-9, 9), data=FEATURES, **asked)
    assert result.data.seen == tuple(np.unique(shown(FEATURES @ HEAD.weights.T + HEAD.bias)))
    assert sorted(result.data.seen + result.data.never_seen) == list(result.argmaxable)


def test_features_in_round_domains():
    outside = int((np.linalg.norm(FEATURES, axis=1) > 1.5).sum())
    assert 0 < outside == prove(HEAD, Ball(1.5), data=FEATURES).data.outside
    gain, shift = np.array([2.0, 1, 3]), np.array([1.0, 0, -1])
    normed = (FEATURES - FEATURES.mean(axis=1, keepdims=True)) / FEATURES.std(axis=1, keepdims=True)
    rounded = (gain * normed + shift).astype(np.float16).astype(float)
    head = Head(HEAD.weights, HEAD.bias, own_range=LayerNormRange(gain, shift))
    data = prove(head, data=np.vstack([rounded, 2 * gain * normed[0] + shift, gain + shift])).data
    assert data.outside == 2
    assert data.seen == tuple(np.unique((rounded @ HEAD.weights.T + HEAD.bias).argmax(axis=1)))


def test_float32_rows_saved_as_text_stay_within_their_own_bounds(tmp_path):
    rows = np.float32([[4.3, 0.1], [0.2, 7.9]])
    (tmp_path / "rows.csv").write_text("4.3,0.1\n0.2,7.9\n4.30001,0.1\n")
    box = rows.min(axis=0), rows.max(axis=0)
    for source, domain in (NET, InputBox(*box)), (Head(np.eye(2)), Box(*box)):
        result = prove(source, domain, data=tmp_path / "rows.csv")
        assert (result.data.seen, result.data.outside, result.decided_by["data"]) == ((0, 1), 1, 2)


def test_hidden_states_give_a_row_for_each_position(tmp_path):
    states = FEATURES[:6].reshape(2, 3, -1)
    np.savez(tmp_path / "states.npz", hidden=states, labels=[0, 1])
    wanted = sightings(prove(HEAD, data=FEATURES[:6]))
    for data in states, tmp_path / "states.npz":
        assert sightings(prove(HEAD, data=data)) == wanted


@pytest.mark.parametrize("domain", [BOX, None])
@pytest.mark.parametrize("repeats", [1, 400])
@pytest.mark.parametrize("gap", ["", "NA", "nan", "?"])
def test_a_row_with_a_missing_value_is_left_out(gap, repeats, domain, tmp_path):
    rows = f"0.9,0.1,\n{gap},0.9,\n0.1,0.2,checked\n" * repeats
    (tmp_path / "rows.csv").write_text(f"a,b,note\n{rows}")
    result = prove(NET, domain, data=tmp_path / "rows.csv")
    assert (result.data.rows, result.data.outside) == (3 * repeats, repeats)
    assert result.data.seen == (0, 2)
    assert any("row 2" in x and "such as a is missing" in x for x in result.warnings)


def test_a_column_without_values_is_named(tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\nNA,1\nNA,2\n")
    with pytest.raises(InputError, match="every row lacks a value, such as a"):
        prove(NET, BOX, data=tmp_path / "rows.csv")


@pytest.mark.parametrize("header", ["x,y,label", "x,Y,class", "a,b,y"])
def test_y_is_a_coordinate_beside_a_column_of_labels(header, tmp_path):
    (tmp_path / "rows.csv").write_text(f"{header}\n0.9,0.1,0\n0.1,0.9,1\n")
    result = prove(Head(np.eye(2)), data=tmp_path / "rows.csv", min_recall=1, require_seen="all")
    assert result.passed and not result.warnings
