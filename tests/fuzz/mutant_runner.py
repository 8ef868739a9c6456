"""A pytest plugin that tries every mutant of the kernel. It needs Linux and mutmut==3.10.0.

It runs the tests once, to learn their cost and the lines that each reaches. Then it forks for
each mutant, and runs the tests that reach the changed statement until one fails. A mutant is
one of mutmut's changes, or a check or a term that is dropped. Strings are not changed. Results are
added to mutants.jsonl, and mutants that are already killed are skipped.

    try() { python -m pytest -q -p tests.fuzz.mutant_runner --workers 2 tests/kernel \\
        tests/network/test_{walk,filter,ceilings,split_rule}.py \\
        tests/deployment/test_{precision,probability,top_k}.py "$@"; }
    try --seconds 0.3,1.5                             # every mutant
    try --seconds 8 --slowest 10 --mutants PATTERN    # more tests for survivors that could matter

The sample of tests is timed, so the count varies. A survivor is harmless if it only changes:

- a message, an annotation, a tile size, or which of two sound paths decides;
- a dtype to one that holds the same values, or the sign or exponent of zero;
- `<` to `<=` against an error bound, since the bounds are strict;
- a slack to a larger one, or by a term that another covers;
- a check that another repeats, or a limit on a file's size or form: what is read is still judged;
- a limit by one, or an index check, so that it refuses more or raises.

A change to a dataclass's default, or to a name that a table has already read, cannot take effect
here, so it is untested. The conversion of torch tensors is tested with the readers instead.
"""

import gc
import hashlib
import inspect
import json
import multiprocessing
import os
import pickle
import re
import resource
import signal
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from functools import cache
from itertools import chain, groupby
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol
from _pytest.scope import Scope

import certify
from tests.fuzz.mutants import mutants_of

KERNEL = Path("certify/kernel")
# The files that decide come first, in case a run is cut short.
FIRST = "rules network filters problem precision decoders domains questions entry"
SURVIVED, KILLED, TIMED_OUT, UNREACHED = "survived", "killed", "timed out", "unreached"
MEMORY_LIMIT, LARGEST_REMEMBERED = 6 * 2**30, 2**26
FORK = multiprocessing.get_context("fork")
# What every fork inherits. ATTEMPT holds a mutant only in the fork that tries it.
TESTS, ANSWERS, ATTEMPT = [], {}, []


def pytest_addoption(parser):
    parser.addoption("--seconds", default="0.3,2", help="of CPU for a mutant, in each round")
    parser.addoption("--slowest", type=float, default=1, help="CPU seconds of a test to use")
    parser.addoption("--mutants", default="", help="a pattern for the names of those to try")
    parser.addoption("--workers", type=int, default=1)
    parser.addoption("--results", default="mutants.jsonl", help="read, and then added to")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_makereport(call):
    if call.excinfo and ATTEMPT:
        os._exit(1)  # Writing the report would take longer than the test.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if ATTEMPT:
        return (yield)
    signal.signal(signal.SIGPROF, lambda *_: pytest.skip("too slow to try on mutants"))
    signal.setitimer(signal.ITIMER_PROF, item.config.option.slowest)
    started = time.process_time()
    try:
        return (yield)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        item.cost = time.process_time() - started + 0.002


def do_shared_work_once(tests):
    """Keep the modules' fixtures and the second checker's answers, for all mutants."""
    from tests.kernel import checkers

    second, load, heads, first_users = checkers.second, certify.load, {}, {}

    def loaded(source, **choices):
        if choices or not (ATTEMPT and isinstance(source, Path) and source.suffix == ".npz"):
            return load(source, **choices)
        if (key := digest([source])) not in heads:
            heads[key] = load(source)
        return heads[key]

    def remembered(*arguments):
        if Path(arguments[0]).stat().st_size > LARGEST_REMEMBERED:
            return second(*arguments)
        key = digest(map(Path, arguments[:2])), *arguments[2:]
        if key not in ANSWERS:
            ANSWERS[key] = second(*arguments)
        return ANSWERS[key]

    checkers.second, certify.load = remembered, loaded
    for test in tests:
        for *_, fixture in test._fixtureinfo.name2fixturedefs.values():
            if fixture.scope == "module":
                fixture._scope, first_users[fixture] = Scope.Session, test
    for test in first_users.values():
        runtestprotocol(test, log=False, nextitem=test.session)


def digest(paths):
    return tuple(hashlib.sha256(path.read_bytes()).digest() for path in paths)


def observe(position):
    """A test's cost, its lines by file unless it did not pass, and the second checker's answers."""
    test, lines, root = TESTS[position], defaultdict(set), str(KERNEL.resolve())

    def on_line(frame, event, argument):
        lines[frame.f_code.co_filename].add(frame.f_lineno)
        return on_line

    def on_call(frame, event, argument):
        return on_line if frame.f_code.co_filename.startswith(root) else None

    known = len(ANSWERS)
    with tempfile.TemporaryDirectory() as folder:
        test.config._tmp_path_factory._basetemp = Path(folder)
        threading.settrace(on_call)
        sys.settrace(on_call)
        reports = runtestprotocol(test, log=False, nextitem=test.session)
        sys.settrace(None)
    if not all(report.passed for report in reports):
        print("left out:", test.nodeid, *(report.outcome for report in reports), flush=True)
        return 0, {}, {}
    reach = {Path(name).relative_to(Path.cwd()): frozenset(seen) for name, seen in lines.items()}
    return test.cost, reach, dict(list(ANSWERS.items())[known:])


def survey(options):
    """The lines that each test reaches. They are kept for as long as it and the kernel stay."""
    store = Path(options.results).with_suffix(".survey")
    known = pickle.loads(store.read_bytes()) if store.exists() else {}
    kernel = hashlib.sha256(b"".join(digest(sorted(KERNEL.rglob("*.py"))))).digest()
    keys = [(kernel, test.nodeid, inspect.getsource(test.function)) for test in TESTS]
    # A test that was left out has no cost, and gets another chance.
    new = [i for i, key in enumerate(keys) if not known.get(key, [0])[0]]
    with FORK.Pool(options.workers) as pool:
        known.update(zip([keys[i] for i in new], pool.map(observe, new, 8), strict=True))
    store.write_bytes(pickle.dumps(known))
    for test, key in zip(TESTS, keys, strict=True):
        test.cost, reach, answers = known[key]
        ANSWERS.update(answers)
        yield test, reach


def attempt(mutant, tests, seconds):
    """The outcome, and the tests that ran. With no mutant, the code stays as it is."""
    reading, writing = os.pipe()
    with tempfile.TemporaryDirectory() as folder:
        if not (child := os.fork()):
            try:
                resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT, MEMORY_LIMIT))
                signal.signal(signal.SIGPROF, signal.SIG_DFL)
                tempfile.tempdir = folder
                tests[0].config._tmp_path_factory._basetemp = Path(folder)
                ATTEMPT.append(mutant)
                if mutant:
                    mutant.install()
                for test in tests:
                    os.write(writing, b".")
                    signal.setitimer(signal.ITIMER_PROF, 1 + 3 * test.cost)
                    signal.alarm(60)
                    runtestprotocol(test, log=False, nextitem=test.session)
                    if time.process_time() > seconds:
                        break
                os._exit(0)
            finally:
                os._exit(1)
        os.close(writing)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with os.fdopen(reading, "rb") as pipe:
        return {0: SURVIVED, 1: KILLED}.get(code, TIMED_OUT), tests[: len(pipe.read())]


@cache
def passes_unchanged(test):
    """A test that fails in any fork would seem to kill every mutant."""
    return attempt(None, [test], 0)[0] == SURVIVED


def note_sameness(reach):
    """For each test, how many cheaper ones reach even its rarest line."""
    times = Counter()
    for test in sorted(reach, key=lambda test: test.cost):
        lines = [(path.name, line) for path, seen in reach[test].items() for line in seen]
        times.update(lines)
        test.sameness = min(map(times.get, lines), default=1)


def varied(reach, path, lines):
    """By test that reaches these lines, a rank: low if it is cheap and unlike the cheaper ones."""
    repeats, rank = Counter(), {}
    for test in sorted((test for test in reach if path in reach[test]), key=lambda x: x.cost):
        if route := reach[test][path].intersection(lines):
            repeats.update([route, (route, test.function)])
            sameness = min(repeats[route], test.sameness) * repeats[route, test.function]
            rank[test] = (test.cost * sameness) ** 0.5
    return rank


def try_function(mutants, reach, seconds, tried):
    """Yields each mutant with its outcome. Tests that killed its neighbours come early."""
    path, kills = mutants[0].path, defaultdict(Counter)
    first, end = min(x.lines.start for x in mutants), max(x.lines.stop for x in mutants)
    rank = varied(reach, path, range(first, end) if mutants[0].function else range(2**12))
    if not rank:
        rank = {test: test.cost for test in reach if reach[test] and not mutants[0].function}
    for mutant in mutants:
        near, far = kills[mutant.lines], kills[None]
        tests = [test for test in rank if test not in tried[mutant.name]]
        if mutant.function:
            tests = [test for test in tests if not reach[test][path].isdisjoint(mutant.lines)]
        tests.sort(key=lambda test: rank[test] / (1 + 9 * near[test] + 3 * min(far[test], 2)))
        outcome = SURVIVED if tried[mutant.name] else UNREACHED
        while tests:
            outcome, ran = attempt(mutant, tests, seconds)
            tried[mutant.name].update(ran)
            if outcome == SURVIVED or not ran:
                break
            if passes_unchanged(ran[-1]):
                near[ran[-1]] += 1
                far[ran[-1]] += 1
                break
            del rank[ran[-1]]
            outcome, tests = SURVIVED, tests[len(ran) :]
        yield mutant, outcome


def priority(path):
    names = FIRST.split()
    return next((i for i, name in enumerate(names) if name in (path.stem, path.parent.name)), 99)


def by_function(mutants):
    return [list(group) for _, group in groupby(mutants, key=lambda x: (x.path, x.function))]


def recorded(results):
    """The latest outcome of each mutant."""
    return dict(map(json.loads, results.read_text().splitlines()))


def work(mutants, reach, options):
    results, tried = Path(options.results), defaultdict(set)
    for seconds in map(float, options.seconds.split(",")):
        outcomes = recorded(results)
        alive = [x for x in mutants if outcomes.get(x.name) not in (KILLED, TIMED_OUT)]
        for group in by_function(alive):
            for mutant, outcome in try_function(group, reach, seconds, tried):
                if outcome != UNREACHED or mutant.name not in outcomes:
                    with results.open("a") as file:
                        print(json.dumps([mutant.name, outcome], ensure_ascii=False), file=file)


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    options = session.config.option
    Path(options.results).touch()
    TESTS.extend(session.items)
    do_shared_work_once(TESTS)
    note_sameness(reach := dict(survey(options)))
    # What is imported late would otherwise be imported in every fork.
    cheapest = {test.path: test for test in sorted(TESTS, key=lambda x: -x.cost) if reach[test]}
    for test in cheapest.values():
        runtestprotocol(test, log=False, nextitem=session)
    paths = sorted(sorted(KERNEL.rglob("*.py")), key=priority)
    mutants = [mutant for path in paths for mutant in mutants_of(path)]
    chosen = [mutant for mutant in mutants if re.search(options.mutants, mutant.name)]
    groups = by_function(chosen)
    print(
        f"{len(mutants)} mutants, {len(reach)} tests, {sum(os.times()[:4]):.0f} CPU s", flush=True
    )
    gc.freeze()
    shares = [list(chain(*groups[i :: options.workers])) for i in range(options.workers)]
    workers = [FORK.Process(target=work, args=(share, reach, options)) for share in shares]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    outcomes = recorded(Path(options.results))
    for mutant in chosen:
        if (outcome := outcomes.get(mutant.name, "not tried")) not in (KILLED, TIMED_OUT):
            print(f"{outcome}: {mutant.name}")
    counts = Counter(outcomes.get(mutant.name, "not tried") for mutant in mutants)
    print(f"{dict(counts)}, in {sum(os.times()[:4]):.0f} CPU seconds")
    return True
