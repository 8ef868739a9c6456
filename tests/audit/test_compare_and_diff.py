import json
from pathlib import Path

import numpy as np
import pytest

from certify import Head
from tests.cases import FIVE, gaps_at, mixed
from tests.cli.certificates import forget


@pytest.fixture
def compare(certify, here):
    certify("prove", "five.npz", "--radius", 2, "-o", "c")

    def call(claims, *flags, code=0):
        Path("claims").write_text(claims)
        return certify("compare", "c", "five.npz", "claims", *flags, code=code)

    return call


@pytest.mark.parametrize(
    "claims",
    [
        "4\n",
        "\ufeffMy scanner\n\nclass\n4\n",
        "[4]",
        '{"unargmaxable": [4], "witnesses": {"0": [0, 0.5], "1": ["1/3", "0"]}}',
        '[{"class": 4, "verdict": "unargmaxable"}, {"class": 0, "point": [0, 1]}]',
        "0,0,0.5\n4\n",
        "class;z0;z1\n0;0;0,5\n4;;\n",
        "index,label,flagged\n0,a,False\n4,b,TRUE\n",
        "class,argmaxable\n0,1\n4,0\n",
        "verdict,class\nunargmaxable,4\n",
        "0\n0\n0\n0\n1\n",
        "0,0,0,0,1",
        "[false, false, false, false, true]",
        "flagged\n4\n",
        "flagged\n0\n0\n0\n0\n1\n",
        "argmaxable\n1\n1\n1\n1\n0\n",
        "class,score,iterations\n4,0.5,100\n",
        "index,class,note,z0,z1\n0,4,dead,,\n1,0,,0,1\n",
        "z1,z0,class\n,,4\n1,0,0\n",
        ",dead\n0,4\n",
        "class,x,y\n4,,\n0,0,1\n",
    ],
)
def test_a_right_answer_in_every_form(compare, claims):
    found = compare(claims, "--json")
    assert (found["found"], found["precision"], found["recall"]) == ([4], 1, 1)


def test_each_error_comes_with_exact_evidence(compare):
    claims = json.dumps({"unargmaxable": [1], "witnesses": {"4": [1, 1], "2": [0, -2.5]}})
    found = compare(claims, "--json", code=1)
    assert (found["misses"], found["false_alarms"]) == ([4], [1])
    assert (found["precision"], found["recall"]) == (0, 0)
    alarm, miss = found["evidence"]
    assert min(gaps_at(Head(FIVE), 1, alarm["point"])) > 0
    assert mixed(Head(FIVE), 4, miss["rivals"]) == ([0, 0], 0)
    outside, losing = found["invalid_witnesses"]
    assert "outside the domain" in outside["fault"]
    assert (losing["class"], losing["gap"]) == (4, "-1") and losing["rival"] in (0, 1)
    text = compare(claims, code=1)
    assert "0 right, 1 miss, 1 false alarm" in text and "2 invalid of 2" in text


def test_any_one_error_is_exit_1(compare):
    assert compare("", "--json", code=1)["precision"] is None
    assert "names no class" in compare("", code=1)
    assert compare("3,4", "--json", code=1)["precision"] == 0.5
    assert compare("0,0,0\n4\n", "--json", code=1)["invalid_witnesses"][0]["gap"] == "0"


def test_a_partial_certificate_does_not_pass_a_scanner(compare, certify):
    certify("prove", "five.npz", "--classes", "0-1", "-o", "c")
    assert compare("", "--json", code=3)["uncovered"] == [2, 3, 4]


def test_undecided_classes_are_counted_apart(compare):
    forget("c", 0)
    found = compare("0\n4\n", "--json", code=3)
    assert (found["undecided"], found["false_alarms"], found["precision"]) == ([0], [], 1)


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ("4\n9\n", "line 2: class 9 is out of range"),
        ("4\nfour\n", "line 2"),
        ("four\n4\n", "line 1"),
        ("4\n#N/A\n", "line 2"),
        ("verdict,which\nunargmaxable,4\n", "no column is known to hold the classes"),
        ("0,1,4\n", "could be 3 flagged classes"),
        ("class,z0\n4,0.5\n", "1 numbers, and a point has 2"),
        ("0\n0\n0\n1\n", "a mask of length 4, for 5 classes"),
        ("class,score\n0,.9\n1,.8\n2,.7\n3,.6\n4,0\n", 'the column "score" says which'),
        ("class,alive\n0,1\n4,0\n", 'the column "alive" says which'),
        (",score\n4,0.5\n", "no column is known to hold the classes"),
        (",alive\n0,1\n1,1\n2,1\n3,1\n4,0\n", "no column is known to hold the classes"),
        ("index,dead\n0,4\n", '"index" may not hold the classes'),
        ("4.5\n", "not a class index"),
        ("class,z0,z1\n0,nan,1\n", "not a finite number"),
        ("0,0,1\n0,0,2\n", "second point"),
        ("class,verdict\n4,maybe\n", "maybe"),
        ('{"dead": [4]}', "expected a list"),
        ("[true]", "a mask of length 1"),
        ("[4", "not valid JSON"),
    ],
)
def test_unclear_claims_are_refused(compare, claims, cause):
    assert cause in compare(claims, code=2)


def test_diff(certify, here):
    np.savez("new.npz", W=[*FIVE[:3], [1.5, 1.25], [0, 1]])
    certify("prove", "five.npz", "-o", "old")
    certify("prove", "new.npz", "-o", "new")
    pair = ["old", "five.npz", "new", "new.npz"]
    found = certify("diff", *pair, "--json")
    assert (found["died"], found["revived"], found["same_statement"]) == ([3], [4], True)
    assert "1 died, 1 came back" in certify("diff", *pair)
    assert "new: the certificate is about another" in certify("diff", *pair[:3], "five.npz", code=1)

    forget("new", 3)
    found = certify("diff", *pair, "--json", code=3)
    assert (found["died"], found["undecided"]) == ([], [3])

    certify("prove", "new.npz", "--radius", 1, "--classes", "0-3", "-o", "new")
    text = certify("diff", *pair, code=3)
    assert "statements differ" in text and "ball of radius 1, not unbounded" in text
    assert "0 came back" in text and "1 not covered" in text
