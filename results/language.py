"""Times text and rounding on pythia-14m, in CPU seconds on one thread, and writes language.md.

usage: python results/language.py CHECKOUT

CHECKOUT is a folder with commit 0c8bbb2, which has one bound on rounding for the whole head.
"""

import json
import os
import pydoc_data.topics
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import RESULTS, hardware, table
from transformers import AutoTokenizer

MODEL, TOKENS, RUNS = "EleutherAI/pythia-14m", 20_000, 3
FORWARD = f"""
import gc, sys, time
gc.set_threshold(100_000)  # As the command does.
import torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained("{MODEL}", dtype=torch.float32)
tokenizer = transformers.AutoTokenizer.from_pretrained("{MODEL}")
tokens = tokenizer(open(sys.argv[1]).read(), return_tensors="pt").input_ids
start = time.process_time()
with torch.no_grad():
    for window in tokens.split(model.config.max_position_embeddings, dim=1):
        model(window)
print(time.process_time() - start, start)
"""
PAGE = """# Language models

Made by `python results/language.py CHECKOUT` on {hardware}.
CHECKOUT holds commit 0c8bbb2. Each figure is from the fastest of {runs} runs, which take turns:
the CPU time and the peak memory of a whole process on one thread. The model is {model},
with its whole vocabulary.

## Text

The text is the first {tokens:,} tokens of Python's own help topics, in float32.

{text}

`--text` adds {added:.1f} s, or {of_pass:.2f} times the {forward:.1f} s of the model's own
forward pass. That includes importing transformers and loading the model, which takes the first
process {loading:.1f} s.

## Rounding

`prove --precision bf16`:

{rounding}
"""


def run(*arguments: str, checkout: Path = RESULTS.parent) -> tuple[float, float, str]:
    """CPU seconds, megabytes and output."""
    settings = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryFile("w+") as output:
        command = [sys.executable, *arguments]
        child = subprocess.Popen(command, cwd=checkout, env=settings, stdout=output)
        _, status, used = os.wait4(child.pid, 0)
        assert status == 0, command
        output.seek(0)
        return used.ru_utime + used.ru_stime, used.ru_maxrss / 1024, output.read()


def main(old: Path, text: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    topics = "\n".join(pydoc_data.topics.topics.values())
    text.write_text(topics[: tokenizer(topics).token_to_chars(TOKENS - 1).end])
    prove = "-m", "certify", "prove", MODEL, "--jobs", "1", "--json"
    commands = {
        "Only the model": lambda: run("-c", FORWARD, str(text)),
        "`prove`": lambda: run(*prove),
        "`prove --text`": lambda: run(*prove, "--text", str(text)),
        "One bound for the head (0c8bbb2)": lambda: run(
            *prove, "--precision", "bf16", checkout=old
        ),
        "A bound for each gap": lambda: run(*prove, "--precision", "bf16"),
    }
    turns = [[command() for command in commands.values()] for _ in range(RUNS)]
    best = [min(runs) for runs in zip(*turns, strict=True)]
    rows = [
        [name, f"{x[0]:.1f} s", f"{x[1]:,.0f} MB"] for name, x in zip(commands, best, strict=True)
    ]
    for row, (*_, output) in zip(rows[3:], best[3:], strict=True):
        found = json.loads(output)
        row += [str(len(found.get(key, ()))) for key in ("within_rounding", "can_tie")]
    forward, loading = min(list(map(float, turn[0][2].split())) for turn in turns)
    added = best[2][0] - best[1][0]
    page = PAGE.format(
        hardware=hardware(),
        runs=RUNS,
        model=MODEL,
        tokens=json.loads(best[2][2])["data"]["rows"],
        text=table(["Process", "Time", "Memory"], rows[:3]),
        added=added,
        loading=loading,
        of_pass=added / forward,
        forward=forward,
        rounding=table(["", "Time", "Memory", "Within rounding", "Shown to tie on top"], rows[3:]),
    )
    (RESULTS / "language.md").write_text(page)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]).resolve(), Path(folder, "text.txt"))
