"""The kernel stands alone, and is the one that reads a certificate's bytes."""

import ast
import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import certify
from certify import Ball, Head, Rejected
from certify.kernel.checker import Checker, Judgement
from certify.kernel.entry import Expected, verify
from certify.kernel.errors import Unreadable
from certify.kernel.evidence import Evidence
from certify.kernel.model import Model
from certify.kernel.rules.combination import Refutation
from certify.pipeline.asking import state
from certify.pipeline.storing import serialise
from tests.cases import FIVE
from tests.kernel.checkers import UNDECIDED
from tests.kernel.editing import Draft

PACKAGE = Path(certify.__file__).parent
KERNEL = sorted((PACKAGE / "kernel").rglob("*.py"))
PAGE = (PACKAGE.parent / "docs" / "specification" / "certificate.md").read_text()
MODEL = Model(FIVE, np.zeros(5), None, 1.0, None)


@pytest.fixture(scope="module")
def data():
    return serialise(certify.prove(FIVE, Ball(1)).certificate)


def modules_after(code):
    script = f"import sys, json\n{code}\nprint(json.dumps(sorted(sys.modules)))"
    return json.loads(subprocess.check_output([sys.executable, "-c", script]).splitlines()[-1])


def test_the_kernel_imports_only_numpy_safetensors_and_the_standard_library():
    imported = set()
    for node in (node for path in KERNEL for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.Import):
            imported.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            imported.add(node.module)
    outside = {name.split(".")[0] for name in imported if not name.startswith("certify.kernel")}
    assert outside - sys.stdlib_module_names == {"numpy", "safetensors"}


def test_importing_the_package_loads_nothing_more():
    loaded = modules_after("import certify")
    assert [name for name in loaded if name.startswith(("certify", "numpy"))] == ["certify"]


def test_check_loads_nothing_of_the_search_and_all_that_it_loads_is_listed(data, here):
    Path("c").write_bytes(data)
    loaded = modules_after(
        "from certify.cli.application import run\nassert not run(['check', 'c', 'five.npz'])"
    )
    unwanted = (
        "certify.search",
        "certify.pipeline.strategies",
        "torch",
        "cvxpy",
        "highspy",
        "flint",
    )
    assert [name for name in loaded if name.startswith(unwanted)] == []
    section = PAGE[PAGE.index("### What must be trusted") : PAGE.index("## The file")]
    listed = set()
    for pattern in ["kernel/", *re.findall(r"`(\w+/[\w*./]*)`", section)]:
        found = set(
            PACKAGE.glob(pattern.removeprefix("certify/") + "**/*.py" * pattern.endswith("/"))
        )
        assert found or pattern.startswith("certify/"), pattern
        listed |= found
    files = {PACKAGE.parent / f"{name.replace('.', '/')}.py" for name in loaded}
    assert {path for path in files if PACKAGE in path.parents and path.exists()} <= listed


def test_bytes_and_a_plain_model_are_enough(data):
    verdicts = verify(data, MODEL, Expected())
    assert (verdicts.witnessed.tolist(), verdicts.refuted.tolist()) == ([0, 1, 2, 3], [4])
    with pytest.raises(Rejected, match="its domain is ball of radius 1, not unbounded"):
        verify(data, MODEL, Expected(statement=state(Head(FIVE))))
    with pytest.raises(Unreadable, match="cut off"):
        verify(data[:-1], MODEL, Expected())


def test_the_command_checks_the_bytes_and_not_a_copy(certify, here):
    """Written again with JSON's escapes, this manifest would be over its limit."""
    draft = Draft("ball")
    draft.put("manifest", "hints", {"source": "é" * 3_000_000})
    draft["manifest"] = json.dumps(draft["manifest"], ensure_ascii=False).encode()
    Path("c").write_bytes(bytes(draft))
    assert "is valid" in certify("check", "c", draft.head, code=UNDECIDED)


def test_evidence_that_nobody_judged_is_no_verdict(data):
    with pytest.raises(RuntimeError, match="never judged"):
        verify(data, MODEL, Expected(), share=lambda *_: [Judgement()])


@pytest.mark.parametrize(
    "other", [Head(FIVE + 1), Head(FIVE[:4]), Head(FIVE, scale=2)], ids=["hash", "shape", "scale"]
)
def test_a_checker_is_bound_to_the_head_of_its_statement(other):
    with pytest.raises(Rejected, match="another head"):
        Checker(other, state(Head(FIVE)))


def test_the_set_of_rules_is_closed():
    @dataclass(frozen=True)
    class Obliging(Refutation):
        def judge(self, problem, floats):
            return self.ruling(None)

    for stranger in (Obliging(0, (), ()), "a proof"):
        with pytest.raises(TypeError, match="no rule"):
            Evidence.of([stranger])
