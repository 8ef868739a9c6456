"""The commands that a report prints are run as they stand."""

import html
import re
import shlex
import subprocess
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

import certify as api
from certify import Box, Head, InputBox, LayerNormRange
from certify.model.origin import Origin
from tests.reporting.heads import BURIED, COMPASS, LABELS, NETWORK, STATEMENTS

MANY = Head(np.repeat(COMPASS, 100, axis=0), labels=range(500, 0, -1))
ASKED = {name: asked for name, (asked, _, _) in STATEMENTS.items()} | {
    "bounds-by-feature": (BURIED, Box([-np.inf, 0.1], [1 / 3, np.inf]), {}),
    "inputs-by-entry": (NETWORK, InputBox([-1, 0], [0.7, 1e-3]), {"margin": 1e-7}),
    "long-lists": (MANY, None, {"exclude": range(0, 500, 2), "classes": range(1, 500, 2)}),
    "numbers-as-labels": (MANY, None, {"exclude": [1, 2, 7], "classes": [3, 4]}),
    "argmax-of-labels": (LABELS, None, {"argmax": True}),
    "one-state": (LABELS, None, {"classes": [4], "logit_threshold": -1}),
    "only-the-empty-set": (LABELS, None, {"label_sets": [[]]}),
    "another-norm": (BURIED, LayerNormRange([1, 2], [0.5, 0]), {}),
}


def printed(name, page="r.html"):
    found = re.search(f'<pre id="{name}">(.*?)</pre>', Path(page).read_text(), re.DOTALL)
    return html.unescape(re.sub("</?span>", "", found[1]))


def words(command):
    """As a shell would split it, less the program's name."""
    shell = subprocess.run(["bash", "-c", f"printf '%s\\0' {command}"], capture_output=True)
    program, *arguments = shell.stdout.decode().split("\0")[:-1]
    assert program == "certify"
    return arguments


@pytest.mark.parametrize("name", ASKED)
def test_the_command_passes_and_holds_the_certificate_to_the_statement(certify, here, name):
    head, domain, asked = ASKED[name]
    result = api.prove(head, domain, **asked)
    stated = {name: value for name, value in asked.items() if name != "classes"}
    api.report(result, head, "r.html", weakest=0, domain=domain, **stated)
    exec(printed("saving"), {"certify": api, "result": result, "head": head})
    command = words(printed("command"))
    assert certify(*command, "--json")["unargmaxable"] == list(result.unargmaxable)
    if result.unargmaxable:
        assert re.search("is un(argmaxable|able to)", certify(*words(printed("lookup"))))
    other = asked | ({"temperature": 3} if "temperature" in asked else {"margin": 0.125})
    api.prove(head, domain, **other).save("model.cert")
    assert "another statement" in certify(*command, code=1)


def test_the_command_names_the_source_with_its_flags(certify, here):
    source, certificate = "it's $a\nhead.npz", "./-c"
    np.savez(source, A=COMPASS.T, B=COMPASS.T + 1)
    for name, text in (("low.txt", "0\n-1\n"), ("sets.txt", "0,2\n0,1\n")):
        Path(name).write_text(text)
    np.save("rows.npy", np.eye(2))
    reading = [source, "--weight", "A", "--transpose"]
    certify("prove", *reading, "--lower", "low.txt", "--top-sets", "sets.txt", "-o", certificate)
    Path("out").mkdir()
    for page in ("out/r.html", "out/r.md"):
        certify("report", certificate, *reading, "-o", page, "--weakest", 0, "--data", "rows.npy")
    command = printed("command", "out/r.html")
    assert f"```sh\n{command}\n```" in Path("out/r.md").read_text()
    assert words(command)[:6] == ["check", certificate, *reading]
    assert certify(*words(command), "--json")["data"]["rows"] == 2
    text = Path("out/r.html").read_text()
    assert f"certify {version('argmax-certify')}" in text and "not the checksum" in text
    assert api.load(source, weight="A", transpose=True).sha256 in text
    assert all(path.name in text for path in Path("out").glob("*.txt"))


def test_where_no_flag_states_the_range_the_page_says_so_and_the_command_passes(certify, here):
    head = Head(np.eye(3), own_range=LayerNormRange([1, 2, 3]))
    api.export(head, "h.npz")
    api.prove(head, head.own_range.with_radius(1)).save("c")
    certify("report", "c", "h.npz", "-o", "r.html", "--weakest", 0)
    assert "No flag can state this range" in Path("r.html").read_text()
    certify(*words(printed("command")))


def test_a_model_from_the_hub_is_pinned_to_its_commit(here):
    origin = Origin(
        name="a/b", source="hf://a/b", revision="c" * 40, flags="--revision main --bias none"
    )
    head = Head(COMPASS, origin=origin)
    api.prove(head).save("c")
    api.report("c", head, "r.html", weakest=0)
    expected = f"certify check c a/b --revision {'c' * 40} --bias none --unbounded --all-classes"
    assert shlex.split(printed("command")) == expected.split()
