import csv
from pathlib import Path

import numpy as np
import pytest

from certify import Ball, Head
from certify.sources import export
from tests.cases import CASES, FIVE, gaussian_head

LABELS = ["<script>document.title='run'</script>", "=1+1", "<img src=x>", "@SUM(1)", "-2", "1/2\n"]


@pytest.fixture
def report(certify, here):
    def call(head, *flags):
        export(head, "h.npz")
        certify("prove", "h.npz", "-o", "c")
        return certify("report", "c", "h.npz", "-o", "r.html", "--csv", "r.csv", "--json", *flags)

    return call


def hostile():
    return Head(FIVE[[4, 4, 0, 1, 2, 3]], labels=LABELS, own_range=Ball(2))


def test_in_the_table_no_label_is_a_formula_a_number_or_a_date(report):
    found = report(hostile())
    with Path("r.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["label"] for row in rows] == [f'"{x}"'.replace("\n", r"\n") for x in LABELS]
    assert [row["verdict"] for row in rows] == ["unargmaxable"] * 2 + ["argmaxable"] * 4
    assert float(rows[2]["margin_lower"]) <= 2 <= float(rows[2]["margin_upper"])
    assert found["duplicates"] == [[0, 1]]
    assert sorted(entry["class"] for entry in found["weakest"]) == [2, 3, 4, 5]
    assert all(entry["margin"]["lower_evidence"] for entry in found["weakest"])


def test_the_weakest_class_is_found(report):
    weights = gaussian_head(300, 20, bias=False).weights.astype(float)
    weights[7] = weights[8] + 1e-6 * weights[9]
    found = report(Head(weights, own_range=Ball(1)), "--weakest", 2)
    assert {entry["class"] for entry in found["weakest"]} == {7, 8}


def test_the_page_stays_small_at_50000_classes(report):
    rows = np.random.default_rng(0).standard_normal((49_000, 24))
    rows *= np.linspace(1, 1.05, len(rows))[:, None] / np.linalg.norm(rows, axis=1, keepdims=True)
    report(Head(np.vstack([rows, rows[:1000]]).astype(np.float32)), "--weakest", 0)
    assert "1,800 more" in Path("r.html").read_text()
    assert Path("r.html").stat().st_size < 500_000
    assert len(Path("r.csv").read_text().splitlines()) == 50_001


@pytest.mark.parametrize(
    "name", ["all-zero", "overflow", "subnormal", "relu", "layernorm-past", "box-by-feature"]
)
def test_odd_heads(report, name):
    weights, bias, domain, expected = CASES[name]
    assert report(Head(weights, bias, own_range=domain))["unargmaxable"] == expected
    assert "nan" not in Path("r.html").read_text()
