"""A pytest plugin that tries mutmut's mutants. See docs/checking-the-checker.md.

mutmut's own loop collects the tests anew for each mutant, which takes hours. This one collects
once, forks for each mutant, and starts with the tests that killed the last ones.
"""

import json
import math
import os
import random
import re
import resource
import signal
import time
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol
from mutmut.mutation.trampoline import set_mutant_under_test

SURVIVED, KILLED, TIMED_OUT = 0, 1, 36  # mutmut's codes
TEST_FILES = {
    "certificate": ["corruptions"],
    "checker": ["checker", "rules", "rounding"],
    "evidence": ["checker", "format1"],
    "exact": ["exact", "rules", "checker", "rounding"],
    "filters": ["filters", "rounding"],
    "reader": ["corruptions", "limits", "format1"],
    "writer": ["format1", "rules"],
}


def pytest_addoption(parser):
    parser.addoption("--seconds", type=float, default=math.inf, help="of tests for each mutant")
    parser.addoption("--mutants", default="", help="a pattern for the names of those to try")


def first_failure(mutant, tests, seconds=math.inf):
    """The exit code for mutmut, and the position of the last test that ran."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))
            set_mutant_under_test(mutant)
            deadline = time.monotonic() + seconds
            for test, following in zip(tests, [*tests[1:], None], strict=False):
                os.write(writing, b".")
                signal.alarm(15)
                if any(r.failed for r in runtestprotocol(test, log=False, nextitem=following)):
                    os._exit(KILLED)
                if time.monotonic() > deadline:
                    break
            os._exit(SURVIVED)
        finally:
            os._exit(KILLED)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        position = len(pipe.read()) - 1
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return (code if code >= 0 else TIMED_OUT), position


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    assert first_failure("", session.items)[0] == SURVIVED, "the tests fail without a mutant"
    stats = json.loads(Path("mutmut-stats.json").read_text())
    durations, reaching = stats["duration_by_test"], stats["tests_by_mangled_function_name"]
    # Shuffled, so that a few seconds' worth are a sample of all, and the slow ones last.
    order = random.Random(0).sample(session.items, len(session.items))
    order.sort(key=lambda test: durations.get(test.nodeid, 0) > 0.15)
    options = session.config.option
    for module, names in TEST_FILES.items():
        path = Path(f"certify/kernel/{module}.py.meta")
        meta = json.loads(path.read_text())
        for mutant, code in meta["exit_code_by_key"].items():
            if code in (KILLED, TIMED_OUT) or not re.search(options.mutants, mutant):
                continue
            unrelated = durations.keys() - reaching.get(mutant.split("__mutmut_")[0], ())
            tests = [t for t in order if t.path.stem.removeprefix("test_") in names]
            tests = [t for t in tests if t.nodeid not in unrelated]
            code, position = first_failure(mutant, tests, options.seconds)
            if code == KILLED:
                order.insert(0, order.pop(order.index(tests[position])))
            meta["exit_code_by_key"][mutant] = code
            path.write_text(json.dumps(meta))
    return True
