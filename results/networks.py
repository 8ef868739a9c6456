"""Times `certify verify` beside vibecheck on VNN-COMP benchmarks, and writes networks.md.

usage: python results/networks.py FOLDER... --peer PATH/TO/vibecheck [--record FILE]

Each FOLDER has an instances.csv: a benchmark's own, with the network and the property first, or
one headed group,network,property,answer. Needs psutil and matplotlib. Instances already in the
record are not run again.
"""

import argparse
import csv
import gzip
import json
import os
import queue
import statistics
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import matplotlib.pyplot as plt
import measuring

LIMIT = 30
# The peer runs on about this many instances of a larger group, evenly spaced.
PEER_SAMPLE, LARGE_GROUP = 12, 24
FLOAT32_GROUPS = ("acasxu", "mnistfc")
REPEATS = 8
METHOD = """# Whole networks

Made by `python results/networks.py FOLDER --peer vibecheck` on {hardware}.

The instances are from VNN-COMP [2021](https://github.com/stanleybak/vnncomp2021) and
[2022](https://github.com/ChristopherBrix/vnncomp2022_benchmarks): all of ACAS Xu, and of each other
benchmark a random sample of those that at least two entrants answered alike. The search was tuned
on them, with no setting for any one benchmark.

Each run is one whole process, held to one core, with {limit} s. Ours includes its own check and
writing the certificate. [vibecheck](https://pypi.org/project/vibecheck-nn/) 1.1.0 writes no proof.
It ran after ours on the same core, on every instance but in ACAS Xu, where it had an evenly spaced
sample. Times are single runs. The means are geometric, and cover the instances that both solve.

An easy instance is nearly all start-up, for `check` too, and runs differ by more than the search
takes. So where `check` was the slower, the two ran {repeats} more times in turn, and their least
times are compared.

{table}

![Instances solved against time](networks.png)

{figures}
"""


@dataclass
class Instance:
    group: str
    network: str
    query: str
    # The published one, if it is known.
    answer: str = ""
    for_peer: bool = True


def instances(folder: Path) -> list[Instance]:
    rows = [row for row in csv.reader((folder / "instances.csv").read_text().splitlines()) if row]
    rows = rows[1:] if rows[0][0] == "group" else [[folder.name, *row[:2], ""] for row in rows]
    groups = defaultdict(list)
    for group, network, query, answer in rows:
        groups[group].append(Instance(group, str(folder / network), str(folder / query), answer))
    for members in (x for x in groups.values() if len(x) > LARGE_GROUP):
        sample = {i * len(members) // PEER_SAMPLE for i in range(PEER_SAMPLE)}
        for i, instance in enumerate(members):
            instance.for_peer = i in sample
    return [instance for members in groups.values() for instance in members]


def unzipped(path: str, folder: Path) -> Path:
    if not path.endswith(".gz"):
        return Path(path)
    (plain := folder / Path(path).stem).write_bytes(gzip.decompress(Path(path).read_bytes()))
    return plain


def outcome(word: str, run: measuring.Process) -> dict:
    is_solved = word in ("sat", "unsat") and run.seconds <= LIMIT
    return {"word": word if is_solved else "open", "seconds": run.seconds, "gb": run.gigabytes}


def measured(instance: Instance, peer: str, core: int) -> dict:
    def run(*command: object) -> measuring.Process:
        return measuring.process(["taskset", "-c", core, *command], patience=2 * LIMIT)

    with tempfile.TemporaryDirectory() as name:
        folder, found = Path(name), asdict(instance)
        network, query = unzipped(instance.network, folder), unzipped(instance.query, folder)
        proof, verdict = folder / "ideal.cert", folder / "peer.txt"
        asked = [query, "--network", f"N={network}", "--timeout", LIMIT, "-o", proof]
        verify = [*measuring.CERTIFY, "verify", *asked]
        ours = run(*verify)
        found["ours"] = outcome(ours.output.partition("\n")[0], ours)
        if found["ours"]["word"] == "unsat":
            check = [*measuring.CERTIFY, "check", proof, network, "--rules", query]
            checked = run(*check)
            found["check"] = outcome("unsat" if checked.code == 0 else "rejected", checked)
            found["megabytes"], pairs = proof.stat().st_size / 1e6, [(ours, checked)]
            for _ in range(REPEATS if checked.seconds > ours.seconds else 0):
                # Otherwise `verify` would resume from it.
                proof.unlink()
                pairs.append((run(*verify), run(*check)))
            proving, checking = (min(x.seconds for x in runs) for runs in zip(*pairs, strict=True))
            found["share"], found["repeated"] = checking / proving, len(pairs) > 1
        if instance.group.startswith(FLOAT32_GROUPS):
            asked = [network, "--rules", query, "--precision", "fp32", "--time-limit", LIMIT]
            proved = run(*measuring.CERTIFY, "prove", *asked, "-o", folder / "float32.cert")
            found["float32"] = outcome({0: "unsat", 1: "sat"}.get(proved.code, "open"), proved)
        if instance.for_peer:
            asked = ["--net", network, "--spec", query, "--timeout", LIMIT, "--device", "cpu"]
            theirs = run(peer, *asked, "--results-file", verdict)
            word = verdict.read_text().partition("\n")[0] if verdict.exists() else "open"
            found["peer"] = outcome(word.strip(), theirs)
    return found


def measure_all(wanted: list[Instance], peer: str, record: Path) -> list[dict]:
    """Each core takes one instance at a time."""
    cores = queue.SimpleQueue()
    for core in os.sched_getaffinity(0):
        cores.put(core)
    record.touch()
    known = {
        (x["network"], x["query"]): x for x in map(json.loads, record.read_text().splitlines())
    }

    def result(instance: Instance) -> dict:
        if not (found := known.get((instance.network, instance.query))):
            found = measured(instance, peer, core := cores.get())
            cores.put(core)
            with record.open("a") as lines:
                print(json.dumps(found), file=lines)
        return found

    with ThreadPoolExecutor(measuring.CORES) as pool:
        return list(pool.map(result, wanted))


def solved(results: list[dict], tool: str) -> list[dict]:
    return [x for x in results if tool in x and x[tool]["word"] != "open"]


def is_wrong(result: dict, tool: str) -> bool:
    """Without a published answer, ours stands for it, since it has a proof."""
    answer = (result["answer"] or result["ours"]["word"]).replace("not-unsat", "sat")
    return answer not in ("open", result[tool]["word"])


def row(name: str, results: list[dict]) -> list[str]:
    both, cells = solved(solved(results, "ours"), "peer"), [name]
    for tool in ("ours", "peer"):
        cells.append(f"{len(solved(results, tool))} of {sum(tool in x for x in results)}")
    for tool in ("ours", "peer"):
        times = [x[tool]["seconds"] for x in both]
        cells.append(f"{statistics.geometric_mean(times):.1f} s" if times else "")
    return cells


def figures(results: list[dict]) -> list[list[str]]:
    ours, proofs = solved(results, "ours"), [x for x in results if "check" in x]
    wrong = [sum(is_wrong(x, tool) for x in solved(results, tool)) for tool in ("ours", "peer")]
    times = sorted(x["ours"]["seconds"] for x in ours)
    shares = sorted(x["share"] for x in proofs)
    peak = max(x[tool]["gb"] for x in results for tool in ("ours", "check") if tool in x)
    rows = [
        ["Wrong answers: ours, vibecheck's", f"{wrong[0]}, {wrong[1]}"],
        ["Refutations that `check` accepts", f"{len(solved(proofs, 'check'))} of {len(proofs)}"],
        [
            "Our time: least, median, greatest",
            f"{times[0]:.1f} s, {statistics.median(times):.1f} s, {times[-1]:.1f} s",
        ],
        [
            "`check` as a share of `verify`: median, greatest",
            f"{statistics.median(shares):.2f}, {shares[-1]:.2f}",
        ],
        ["Instances that ran again for that", str(sum(x["repeated"] for x in proofs))],
        ["The largest certificate", f"{max(x['megabytes'] for x in proofs):.1f} MB"],
        ["Peak memory", f"{peak:.2f} GB"],
    ]
    for group in FLOAT32_GROUPS:
        if own := [x for x in ours if x["group"].startswith(group)]:
            figure = f"{len(solved(own, 'float32'))} of {len(own)}"
            rows.append([f"{group}: also solved with `--precision fp32`", figure])
    return rows


def refutation_times(results: list[dict]) -> str:
    """For the table of sizes in the manual."""
    times = defaultdict(list)
    for x in (x for x in results if x["ours"]["word"] == "unsat"):
        times[x["group"]].append(x["ours"]["seconds"])
    rows = [[name, f"{statistics.median(x):.1f} s", f"{max(x):.1f} s"] for name, x in times.items()]
    return measuring.table(["Benchmark", "Median refutation", "Slowest"], rows)


def plot(results: list[dict]) -> None:
    shared = [x for x in results if "peer" in x]
    figure, axes = plt.subplots(figsize=(6, 3.5), layout="constrained")
    for tool, name in (("ours", "certify, with proofs"), ("peer", "vibecheck")):
        times = sorted(x[tool]["seconds"] for x in solved(shared, tool))
        counts = [*range(len(times) + 1), len(times)]
        axes.step([0, *times, LIMIT], counts, where="post", label=name)
    axes.set(xlabel="Seconds for the whole process", ylabel=f"Solved, of {len(shared)}")
    axes.set(xlim=(0, LIMIT), ylim=(0, len(shared)))
    axes.legend(loc="lower right")
    figure.savefig(measuring.RESULTS / "networks.png", dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--peer", required=True, help="vibecheck, in an environment of its own")
    parser.add_argument("--record", type=Path, default=Path("networks.jsonl"))
    parser.add_argument("--skip", action="append", default=[], metavar="GROUP")
    options = parser.parse_args()
    wanted = [x for folder in options.folders for x in instances(folder.resolve())]
    wanted = [x for x in wanted if x.group not in options.skip]
    results = measure_all(wanted, options.peer, options.record)
    groups = dict.fromkeys(x["group"] for x in results)
    rows = [row(group, [x for x in results if x["group"] == group]) for group in groups]
    header = ["Benchmark", "We solve", "vibecheck solves", "Our mean", "vibecheck's mean"]
    page = METHOD.format(
        hardware=measuring.hardware(),
        limit=LIMIT,
        repeats=REPEATS,
        table=measuring.table(header, [*rows, row("All", results)]),
        figures=measuring.table(["Also", "Measured"], figures(results)),
    )
    print(page, refutation_times(results), sep="\n")
    (measuring.RESULTS / "networks.md").write_text(page)
    plot(results)


if __name__ == "__main__":
    main()
