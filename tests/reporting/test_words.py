"""What the page says, read in a browser."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch

import certify
from certify import Ball, Head
from certify.model.origin import Origin
from certify.reporting.names import MEANINGS
from tests.cases import gaussian_head
from tests.reporting.heads import BURIED, COMPASS, INPUTS, LABELS, NETWORK, STATEMENTS, vocabulary


@pytest.mark.parametrize("name", STATEMENTS)
def test_every_question_has_its_verdict_caveat_and_terms_and_fits_a_phone(show, name):
    (head, domain, asked), verdict, caveat = STATEMENTS[name]
    page = show(head, domain, **asked)
    scope = "every layer" if domain is INPUTS else "the last layer alone"
    assert page.inner_text("h1") == f"Looking at {scope}, {verdict}"
    assert caveat in page.inner_text("#caveat")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    text = page.inner_text("body")
    if "never" in verdict:
        assert page.locator("#findings tbody tr").count() and page.inner_text("#common")
        usual = "Untrained rows", "narrow bottleneck", "Quantising"
        assert all((x in text) == (domain is not INPUTS) for x in usual)
    prose = text
    for quoted in page.locator(".facts, pre, .warning, #check code").all_inner_texts():
        prose = prose.replace(quoted, "")
    for term, meaning in MEANINGS.items():
        if first := re.search(rf"(?i)\b{term}(s|es)?\b(.*)", prose):
            assert first[2].startswith(f" ({meaning})") and prose.count(meaning) == 1, term
    assert not re.search(r"argmax|\bdomain\b|\bhead\b", prose[: prose.rindex("Check it yourself")])


def test_undecided_classes_are_in_the_verdict_and_never_pass(show):
    page = show(gaussian_head(40, 3), time_limit=1e-9)
    assert page.inner_text("h1").endswith("and 40 are undecided.")
    assert ", none of this model's 40 classes was shown" in page.inner_text("h1")
    assert page.locator("#undecided tbody tr").count() == 40
    assert "can win" not in page.inner_text("#others")
    assert "mathematical proof" not in page.inner_text("body")


def test_it_says_what_findings_have_in_common_and_gives_a_key_to_the_marks(show):
    weights = np.vstack([COMPASS[:4], [[0.999, 0], [0.998, 0]]])
    page = show(vocabulary(["a", "b", "c", "d", "\n" + " " * 9, " \t"], weights))
    assert ", 2 of this model's 6 tokens" in page.inner_text("h1")
    assert "All 2 affected tokens have nearly the same weights" in page.inner_text("#common")
    assert "All of them stand for nothing but spaces" in page.inner_text("#common")
    key = page.inner_text("#key")
    assert all(x in key for x in ("␣ is a space", r"\n is a line break", "spaces⟩ is", r"\t is"))
    assert "<0xE2>" not in key
    assert "here: 2 tokens with" in page.inner_text("#causes li:has-text('Untrained')")
    assert "No sign" in page.inner_text("#causes li:has-text('Quantising')")


def test_classes_that_a_quantiser_merged_are_one_finding(show):
    page = show(Head(COMPASS[[0] * 9 + [1]], origin=Origin(dtype="int8")))
    [row] = page.locator("#findings tbody tr").all_inner_texts()
    assert "9 classes have exactly the same weights" in row and "class 8" in row
    assert "stored in few bits" in page.inner_text("#causes")


def test_a_rival_is_called_a_class(show):
    page = show(Head(COMPASS[[0, 1, 4]]))
    assert page.locator("#findings li").all_inner_texts() == ["class 0 (50%)", "class 1 (50%)"]


def test_where_hundreds_of_rivals_share_the_weight_none_is_called_the_main_one(show):
    weights = np.random.default_rng(0).standard_normal((1500, 260)).astype(np.float32)
    weights[0] = weights[1:].mean(axis=0)
    page = show(Head(weights), classes=[0])
    assert "None of them stands out" in page.inner_text("#findings")
    assert "about average weights" in page.inner_text("#common")


def test_a_tiny_amount_has_no_exponent(show):
    page = show(Head(COMPASS, [0, 0, 0, 0, -(2.0**-16)]))
    assert "more than 0.000015258 (a minimum)" in page.inner_text("#findings")


def revives(head, claim, change, **asked):
    bias = head.bias + change * (np.arange(len(head.bias)) == claim)
    moved = Head(head.weights, bias, own_range=head.own_range, scale=head.scale)
    return claim in certify.prove(moved, classes=[claim], **asked).argmaxable


@pytest.mark.parametrize(
    "asked", [{}, {"margin": 0.25}, {"argmin": True}, {"top_k": 2}, {"min_probability": 0.3}]
)
def test_the_bias_changes_are_what_they_are_said_to_be(show, asked):
    sign = -1 if "argmin" in asked else 1
    weights = np.vstack([COMPASS[:4], [[0.1, 0.2], [-0.3, 0.1]]])
    head = Head(weights, sign * np.array([0, 0, 0, 0, -1, -2]), own_range=Ball(2), scale=2)
    four, five = show(head, weakest=1, **asked).locator("#findings tbody tr").all_inner_texts()
    assert ("Lower" if sign < 0 else "Raise") + " its bias" in five
    minimum = float(re.search(r"more than (\S+) \(a minimum", five)[1])
    assert minimum > 0 and not revives(head, 5, sign * minimum, **asked)
    if not asked.keys() & {"top_k", "min_probability"}:
        enough, little = re.search(r"by (\S+), which is enough; (\S+) is too", four).groups()
        assert revives(head, 4, sign * float(enough), **asked)
        assert not revives(head, 4, sign * float(little), **asked)


def test_with_no_bias_any_increase_will_do(show):
    head = Head(COMPASS)
    page = show(head)
    assert "by any amount" in page.inner_text("#findings") and revives(head, 4, 1e-9)
    assert "has no bias" in page.inner_text("body") and "its bias" not in page.inner_text("body")


def test_amounts_are_said_to_hold_one_at_a_time(show):
    weights = np.vstack([COMPASS[:4], [[0.1, 0.2], [-0.3, 0.1]]])
    page = show(Head(weights, [0, 0, 0, 0, -1, -2], own_range=Ball(2)))
    assert "only if nothing else changes" in page.inner_text("#reviving")


@pytest.mark.parametrize(
    ("second", "which"), [(-2e-4, "All 2 findings are"), (-1, "At least 1 of the 2 findings is")]
)
def test_findings_within_the_models_own_rounding_are_said_to_be(show, second, which):
    weights, bias = np.vstack([COMPASS, [[0.5, 0]]]), [0, 0, 0, 0, -1e-4, second]
    page = show(Head(weights, bias, own_range=Ball(2), origin=Origin(dtype="float16")))
    assert f"{which} within the rounding of float16" in page.inner_text("#caveat")
    page = show(Head(weights, bias, own_range=Ball(2), origin=Origin(dtype="float32")))
    assert "within the rounding" not in page.inner_text("body")


def test_the_earlier_layers_are_blamed_only_if_the_last_would_let_it_win(show):
    page = show(NETWORK, INPUTS)
    assert "held back by the earlier layers" in page.inner_text("#common")
    assert "bias" not in page.inner_text("#findings") + page.inner_text("#causes")
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU(), torch.nn.Linear(2, 2))
    model[2].weight.data, model[2].bias.data = torch.eye(2).triu(1).T, torch.tensor([-1.0, 0])
    page = show(certify.load(model.eval()), INPUTS)
    assert "lower bias" in page.inner_text("#common")
    assert "No sign" in page.inner_text("#causes li:has-text('The earlier layers')")


def test_a_rare_trait_does_not_sum_up_the_findings(show):
    angles = np.arange(30.0)
    inner = 0.3 * np.column_stack([np.cos(angles), np.sin(angles)])
    common = show(Head(np.vstack([COMPASS, inner]))).inner_text("#common")
    assert common.startswith("30 of the 31 affected classes get crowded") and "One" not in common


def test_a_label_that_is_never_on_needs_its_distance_from_the_threshold(show):
    assert "Raise its bias by just over 3." in show(LABELS).inner_text("#findings")


def test_an_unlisted_class_is_said_to_win_only_when_that_is_so(show):
    assert "Every class that is not listed here can win" in show(BURIED).inner_text("#others")
    assert "not all were examined" in show(BURIED, classes=[4]).inner_text("#others")
    assert "cut short" in show(Head(COMPASS[[0] * 20 + [1]])).inner_text("#others")


def test_long_labels_stay_apart(show):
    pairs = [(a, b) for a in "xy" for b in "xy"]
    labels = [f"{'a' * 200}{a}{'b' * 200}{b}{'c' * 200}" for a, b in pairs] + ["d" * 110]
    page = show(Head(COMPASS[[0] * 5], labels=labels))
    shown = page.locator("#findings code").all_inner_texts()
    assert len(set(shown)) == 5 and max(map(len, shown)) < 150 and f'"{labels[4]}"' in shown
    assert "left out" in page.inner_text("#key")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_class_that_can_win_by_any_amount_is_not_called_weak(show):
    page = show(Head(COMPASS, [0, 0, 0, 0, 0.5]), weakest=5)
    [row] = page.locator("#weakest tbody tr").all_inner_texts()
    assert row.startswith("class 4") and "0.5" in row
    page = show(Head(COMPASS[:4]), weakest=2)
    assert not page.locator("#weakest").count() and "by any amount" in page.inner_text("body")


def test_data_tells_three_things_apart(show):
    page = show(NETWORK, INPUTS, data=np.array([[0.9, 0], [0.8, 1], [5, 5]]))
    assert page.inner_text("h1").endswith("and 1 is possible but never seen in the data.")
    tiles = [" ".join(x.split()) for x in page.locator(".counts div").all_inner_texts()]
    assert tiles[:2] == ["1 seen in the data", "1 possible but never seen"]
    assert tiles[2].startswith("1 impossible")
    assert "never seen" in page.inner_text("#observed tr:has-text('class 2'):has-text('possible')")
    assert "1 of them lies outside" in page.inner_text("#data")
    assert "each is at least -1 and at most 1" in page.inner_text("#question")
    assert "every layer" in page.inner_text("#hash")


def test_the_page_is_the_same_every_time(here):
    result = certify.prove(BURIED)
    for name in ("a.html", "b.html"):
        certify.report(result, BURIED, name, weakest=0)
    assert Path("a.html").read_text() == Path("b.html").read_text()
