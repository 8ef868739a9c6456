"""--rules in each command, and the files that they write."""

import csv
import re
import shlex
from xml.etree import ElementTree

import numpy as np
import pytest

import certify as package
from tests.rules.models import TOML, risk

HOSTILE = "=1+1 <script>[bold]\x1b"
MORE = """
[[rule]]
name = "=1+1 <script>[bold]\\u001b"
when = "age >= 45 and smoker != 'never'"
always = "high"

[[rule]]
name = "Birthdays"
around = "rows.csv"
within = { age = 1 }
"""
RULES = ("risk.npz", "--rules", "spec/rules.toml")


@pytest.fixture
def proved(certify, here):
    package.export(risk(), "risk.npz")
    (here / "spec").mkdir()
    (here / "spec/good.toml").write_text(TOML)
    (here / "spec/rules.toml").write_text(TOML + MORE)
    (here / "spec/rows.csv").write_text("smoker;body weight;age\nnever;60,5;30\nnever;61;69\n")
    return certify("prove", *RULES, "-o", "c", "--jobs", 1, code=1)


def cases(path):
    return {x.get("name"): [y.tag for y in x] for x in ElementTree.parse(path).iter("testcase")}


def test_a_broken_rule_fails_and_shows_a_named_row(certify, proved):
    for said in (proved, certify("check", "c", *RULES, code=1), certify("explain", "c", *RULES)):
        assert re.search(r"holds +Old smokers", said) and "\x1b" not in said
        assert re.search(r"counterexample: age = \d+, body weight = [\d.]+, smoker = \w+\n", said)
        assert "rows: 1 stable, 1 broken, 0 undecided" in said
        assert "age (whole numbers from 18 up to 90)" in said
    certify("prove", "risk.npz", "--rules", "spec/good.toml")
    assert "pass it as --rules" in certify("check", "c", "risk.npz", code=2)
    assert "other rules" in certify("check", "c", "risk.npz", "--rules", "spec/good.toml", code=1)


def test_an_order_that_nothing_can_check_gets_a_warning(proved):
    [warning] = package.check("c", "risk.npz", rules="spec/rules.toml").warnings
    assert warning.endswith("in this order: age, body weight, smoker")


def test_json(certify, proved):
    kept, broken, around = rules = certify("check", "c", *RULES, "--json", code=1)["rules"]
    assert (kept["name"], kept["verdict"], "point" in kept) == ("Old smokers", "holds", False)
    assert broken["name"] == HOSTILE and int(broken["point"][0]) == broken["inputs"]["age"]
    assert around["counts"] == {"stable": 1, "broken": 1, "undecided": 0} and around["row"] == 1
    for command in ("explain", "report"):
        assert certify(command, "c", *RULES, "--json")["rules"] == rules


def test_an_undecided_rule_exits_3(certify, proved):
    flags = "--rules", "spec/good.toml", "--junit", "j.xml"
    said = certify("prove", "risk.npz", *flags, "--time-limit", 1e-9, "-o", "d", code=3)
    assert "undecided: the time limit" in said
    certify("check", "d", "risk.npz", *flags, code=3)
    assert cases("j.xml") == {"Old smokers": ["error"]}
    certify("prove", "risk.npz", *flags, "-o", "d")


def test_counterexamples_are_saved(certify, proved, here):
    certify("check", "c", *RULES, "--counterexamples", "x.csv", code=1)
    header, first, second = csv.reader((here / "x.csv").read_text("utf-8-sig").splitlines())
    assert header == ["broken rule", "near row", "age", "body weight", "smoker"]
    assert first[0].startswith("'=1+1") and second == ["Birthdays", "1", "70", "61.0", "never"]
    certify("report", "c", *RULES, "--csv", "y.csv")
    assert (here / "y.csv").read_bytes() == (here / "x.csv").read_bytes()
    certify("explain", "c", *RULES, "--save-input", "x.npy")
    assert np.load("x.npy")[-1].tolist() == [70, 61, 1, 0, 0]
    assert not (here / "c.work").exists()


@pytest.mark.parametrize("target", ["spec/rules.toml", "spec/rows.csv"])
@pytest.mark.parametrize("flag", ["-o", "--junit", "--counterexamples"])
def test_no_output_replaces_the_rules_or_their_tables(certify, proved, here, flag, target):
    before = (here / target).read_bytes()
    certify("prove", *RULES, flag, target, code=2)
    assert (here / target).read_bytes() == before


def test_junit(certify, proved):
    certify("check", "c", *RULES, "--junit", "j.xml", code=1)
    assert list(cases("j.xml").values()) == [["system-out"], ["failure"], ["failure"]]
    suite = ElementTree.parse("j.xml").find("testsuite")
    assert [suite.get(x) for x in ("tests", "failures", "errors")] == ["3", "2", "0"]
    assert "counterexample: age" in suite.find("*/failure").text
    certify("check", "c", "risk.npz", "--rules", "spec/good.toml", "--junit", "j.xml", code=1)
    assert cases("j.xml") == {"the run": ["error"]}


@pytest.mark.parametrize(("allowed", "code"), [("4", 0), ("3", 1)])
def test_junit_of_a_gate(certify, here, allowed, code):
    certify("prove", "five.npz", "--allow", allowed, "--junit", "j.xml", code=code)
    outcome = "failure" if code else "system-out"
    assert cases("j.xml") == {"the gate": [outcome], "every class is decided": []}


@pytest.mark.parametrize("page", ["page.html", "card.md"])
def test_the_report(certify, proved, here, page):
    certify("report", "c", *RULES, "-o", page)
    text = (here / page).read_text()
    for words in ("breaks 2 of the 3 rules", "Old smokers", "age &gt;= 70|age >= 70", "1 stable"):
        assert re.search(words, text)
    assert "whole numbers from 18 up to 90" in text and "near row 1" in text
    assert "\x1b" not in text and (page == "card.md" or "<script>" not in text)
    command = re.search(r"certify (check [^<\n]*)", re.sub("</?span>", "", text))[1]
    assert "is valid" in certify(*shlex.split(command), code=1)


@pytest.mark.parametrize(
    "flags",
    [
        "--radius 1",
        "--margin 1",
        "--classes 0",
        "--argmin",
        "--top-k 1",
        "--allow 1",
        "--data five.npz",
    ],
)
def test_rules_take_no_other_statement(certify, proved, flags):
    assert "--rules" in certify("prove", *RULES, *flags.split(), code=2)


def test_commands_that_are_about_classes_refuse_rules(certify, proved):
    assert "rules" in certify("survey", *RULES, code=2)
    assert "rules" in certify("diff", "c", "risk.npz", "c", *RULES, code=2)
