"""Format 3's fixtures stay valid, and are bound to every array of their networks."""

import hashlib

import numpy as np
import pytest

import certify
from certify.pipeline.storing import read_certificate, write_certificate
from tests.kernel.checkers import FIXTURES, REJECTED, UNREADABLE, VALID, Answer, agreed, reported

FORMAT_3 = FIXTURES.with_name("format3")
# The fields of each fixture's Answer, after the exit code.
VERDICTS = {
    "graph": (2, (2,), (2,)),
    "fp32": (2, (2,), (2,)),
    "int8": (1, (1, 2), (1, 2)),
    "product": (2,),
    "tilts": (0, (0,)),
    "interior": (0, (0,)),
    "each-gap": (3, (4,), (4,), (), (1, 5)),
}
RULES = {"rules.toml": ["holds", "holds", "broken"], "query.vnnlib": ["holds"]}


def files(name):
    return [(FORMAT_3 / name).with_suffix(suffix) for suffix in (".cert", ".npz")]


@pytest.mark.parametrize("name", VERDICTS)
def test_both_checkers_accept_the_fixture_and_its_copy(name, tmp_path):
    (certificate, head), copy = files(name), tmp_path / "copy.cert"
    write_certificate(read_certificate(certificate), copy)
    assert agreed(certificate, head) == agreed(copy, head) == Answer(VALID, *VERDICTS[name])


@pytest.mark.parametrize("name", RULES)
def test_both_checkers_accept_the_fixture_of_a_rule_file(name):
    for exact in (False, True):
        checked = certify.check(*files(name), rules=FORMAT_3 / name, exact=exact, jobs=1)
        assert [rule.verdict for rule in checked.rules] == RULES[name]
    _, report = reported(*files(name), "--rules", str(FORMAT_3 / name))
    assert [rule["verdict"] for rule in report["rules"]] == RULES[name]


def test_the_fixtures_were_not_regenerated():
    paths = [path for name in [*VERDICTS, *RULES] for path in files(name)]
    paths += [FORMAT_3 / name for name in RULES]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths))
    assert digest.hexdigest() == "ce8d54a47e5a2704ca9076b89fde8005838ca9f28603065a36d7fde2e979e707"


@pytest.mark.parametrize("name", ["graph", "int8"])
def test_no_array_of_a_step_may_change(name, tmp_path):
    (certificate, head), changed = files(name), tmp_path / "changed.npz"
    arrays = dict(np.load(head))
    one_of_each = {key.split(".")[-1]: key for key in arrays if key.count(".") == 2}
    for key in one_of_each.values():
        other = arrays[key].copy()
        other.flat[-1] = 0 if other.flat[-1] == 1 else 1
        np.savez(changed, **arrays | {key: other})
        assert reported(certificate, changed)[0] in (REJECTED, UNREADABLE), key
        with pytest.raises((certify.InputError, certify.Rejected)):
            certify.check(certificate, changed, jobs=1)
