"""`certify generate`."""

from pathlib import Path
from typing import Annotated

from certify.audit import generation
from certify.cli.command import AsJson, Exit, command, option
from certify.cli.output import say_fields, say_json

ALL_KINDS = ",".join(generation.KINDS)


@command
def generate(
    output: Annotated[Path, option("-o --output", "The head; its answers go beside it.", "NPZ")],
    classes: Annotated[int, option("-n --rows", "Classes; 200 by default.", "N")] = 200,
    features: Annotated[int, option("-d --features", "Features; 8 by default.", "D")] = 8,
    difficulty: Annotated[
        int, option("--difficulty", "Plant at a depth of 2^-K logits; 10 by default.", "K")
    ] = 10,
    kinds: Annotated[str, option("--kinds", f"Some of {ALL_KINDS}.", "LIST")] = ALL_KINDS,
    seed: Annotated[int, option("--seed", "0 by default.", "S")] = 0,
    as_json: AsJson = False,
) -> Exit:
    """Make a head whose answers are known by construction, to test scanners on."""
    chosen = [kind.strip() for kind in kinds.split(",")]
    made = generation.generate(
        classes, features, difficulty=difficulty, kinds=chosen, seed=seed, output=output
    )
    answers, answers_path = generation.answers(made, seed), output.with_suffix(".json")
    if as_json:
        say_json({**answers, "head": str(output), "answers": str(answers_path)})
    else:
        say_fields(
            {
                "Head": f"{output}, {classes:,} classes by {features:,} features",
                "Domain": f"{made.head.own_range} (recorded in the file)",
                "Answers": f"{answers_path}, {len(made.unargmaxable):,} unargmaxable",
            }
        )
    return Exit.DONE
