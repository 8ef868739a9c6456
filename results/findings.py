"""Proves and checks public models, and writes findings.md and pythia-14m.cert.

usage: python results/findings.py [exact] [deployed]

Each name rewrites its own part of the page. Without names it does both.
"""

import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import measuring
import numpy as np
from measuring import DEPLOYMENTS, RESULTS, hardware, table

import certify
from certify.rounding import shown_above
from certify.text import shown_ranges

PYTHIA = "EleutherAI/pythia-14m"
MODELS = [
    [PYTHIA],
    [PYTHIA, "--unbounded"],
    ["openai/whisper-tiny"],
    ["openai-community/gpt2"],
    ["distilbert/distilgpt2"],
    ["HuggingFaceTB/SmolLM2-135M-Instruct"],
    ["google-bert/bert-base-cased"],
    ["FacebookAI/roberta-base"],
    ["google-t5/t5-small"],
    ["google/flan-t5-small"],
    ["facebook/wav2vec2-base-960h"],
    ["timm/resnet18.a1_in1k"],
    ["microsoft/resnet-50"],
    ["google/vit-base-patch16-224"],
    ["distilbert/distilbert-base-uncased-finetuned-sst-2-english"],
]
HEADLESS = "Xenova/all-MiniLM-L6-v2"
HEADER = "Model,Revision,Shape,Domain,Argmaxable,Unargmaxable,Undecided,Prove,Check,Certificate"
PAGE = """# Findings on public models

Made by `python results/findings.py` on {hardware}.
Times are single runs, with the model already downloaded. Prove is the time within one `survey`,
without start-up and reading the model; Check is the whole process. The domain is the model's own
range unless it is "unbounded".

{table}

{headless} has no head, and is refused.

## The unargmaxable classes

{details}

[pythia-14m.cert](pythia-14m.cert) is the certificate of the first row:

    certify check results/pythia-14m.cert {pythia} --revision {revision} --own-range --all-classes
"""
DEPLOYED_TITLE = "\n## As deployed\n"
DEPLOYED = """
Made by `python results/findings.py deployed`, with `prove` in each model's own range and the
[flags]({page}) {flags}.
Nothing was left undecided. A range that is unbounded gives rounding no bound.

{table}
"""
DEPLOYED_HEADER = [
    *("Model", "E in bf16", "Wins despite it", "Within rounding", "Never wins"),
    *("Never above 0.5", "Never in the top 50"),
]


def surveyed(folder: Path) -> list[dict[str, Any]]:
    """A row of `survey` for each of MODELS."""
    own = [name for name, *flags in MODELS if not flags]
    free = [name for name, *flags in MODELS if flags == ["--unbounded"]]
    # So that the first model's time does not include importing the search.
    certify.prove(np.random.default_rng(0).standard_normal((30, 3)))
    *in_range, headless = certify.survey([*own, HEADLESS], certificates=folder / "own").rows()
    if "has no head" not in (headless["error"] or ""):
        raise AssertionError(f"{HEADLESS} was not refused for having no head")
    unbounded = certify.survey(free, certify.Box(), certificates=folder / "unbounded").rows()
    return [(unbounded if flags else in_range).pop(0) for _, *flags in MODELS]


def exact() -> None:
    rows, details = [], []
    with tempfile.TemporaryDirectory() as folder:
        heads = surveyed(Path(folder))
        for (name, *flags), head in zip(MODELS, heads, strict=True):
            if head["error"]:
                raise AssertionError(head["error"])
            certificate, dead = Path(head["certificate"]), list(head["findings"])
            check = measuring.certify("check", certificate, name, *flags, "--all-classes")
            if check.output["unargmaxable"] != dead:
                raise AssertionError(f"check disagrees with the survey on {name}")
            rows.append(
                [
                    name,
                    head["revision"][:8],
                    f"{head['classes']:,} × {head['features']:,}",
                    head["domain"].split(",")[0],
                    *(f"{head[count]:,}" for count in ("argmaxable", "unargmaxable", "undecided")),
                    *(f"{seconds:.1f} s" for seconds in (head["seconds"], check.seconds)),
                    f"{certificate.stat().st_size / 1e6:.2f} MB",
                ]
            )
            print(*rows[-1], sep=" | ", flush=True)
            if dead:
                twins = sum("same row as" in reason for reason in check.output["reasons"].values())
                counts = [len(check.output["always_loses"]), twins]
                details.append([name, shown_ranges(dead, 30).replace(",", ", "), *map(str, counts)])
        shutil.copy(heads[0]["certificate"], RESULTS / "pythia-14m.cert")
    page = PAGE.format(
        hardware=hardware(),
        table=table(HEADER.split(","), rows),
        headless=HEADLESS,
        details=table(["Model", "Classes", "Always lose", "Same row as a rival"], details),
        pythia=PYTHIA,
        revision=heads[0]["revision"],
    )
    write_page(exact=page)


def deployed() -> None:
    rows, (precision, *decoders) = [], [flags.split() for flags in DEPLOYMENTS]
    for name in dict.fromkeys(name for name, *_ in MODELS):
        own_range, cells = certify.load(name).own_range, ["no bound", "", "", ""]
        if own_range and own_range.radius_squared:
            found = measuring.certify("prove", name, *precision).output
            counts = (
                found["argmaxable"],
                *map(len, (found["within_rounding"], found["unargmaxable"])),
            )
            cells = [shown_above(found["statement"]["rounding_error"]), *(f"{x:,}" for x in counts)]
        for flags in decoders:
            cells.append(
                f"{len(measuring.certify('prove', name, *flags).output['unargmaxable']):,}"
            )
        rows.append([name, *cells])
        print(*rows[-1], sep=" | ", flush=True)
    named = ", ".join(f"`{flags}`" for flags in DEPLOYMENTS)
    made = table(DEPLOYED_HEADER, rows)
    write_page(
        deployed=DEPLOYED.format(page="../docs/reference/rounding.md", flags=named, table=made)
    )


def write_page(**parts: str) -> None:
    """Keeps the part that is not given."""
    path = RESULTS / "findings.md"
    first, _, second = path.read_text().partition(DEPLOYED_TITLE)
    path.write_text(parts.get("exact", first) + DEPLOYED_TITLE + parts.get("deployed", second))


if __name__ == "__main__":
    work = {f.__name__: f for f in (exact, deployed)}
    for part in sys.argv[1:] or work:
        work[part]()
