"""The flags that choose a question other than the argmax."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Annotated, Any, Literal, cast

from certify.cli.command import Panel, number_or_file, option
from certify.pipeline.asking import QuestionOptions

_option = partial(option, panel=Panel.QUESTION)
_winning = partial(option, panel=Panel.WINNING)


@dataclass(frozen=True)
class QuestionFlags:
    argmin: Annotated[bool, _winning("--argmin", "The lowest logit wins.")] = False
    argmax: Annotated[
        bool, _winning("--argmax", "The highest logit wins, even in a multi-label head.")
    ] = False
    duplicates: Annotated[
        Literal["tie", "first"] | None,
        _winning(
            "--duplicates", "Equal classes tie (the default), or the first wins.", "tie|first"
        ),
    ] = None
    label_sets: Annotated[
        str | None, _option("--label-sets", "Can exactly each line's labels be on?", "FILE")
    ] = None
    logit_threshold: Annotated[
        str | None,
        _option("--logit-threshold", "A label is on above T: a number, or a file of n.", "T"),
    ] = None
    top_sets: Annotated[
        str | None, _option("--top-sets", "Can each line's classes be the top ones?", "FILE")
    ] = None
    rankings: Annotated[
        str | None, _option("--rankings", "The same, in the line's order.", "FILE")
    ] = None
    top_k: Annotated[
        int | None, _option("--top-k", "Can each class be among the K largest logits?", "K")
    ] = None
    min_probability: Annotated[
        float | None,
        _option("--min-probability", "Can each class get a softmax probability above P?", "P"),
    ] = None
    temperature: Annotated[
        float | None, _option("--temperature", "The softmax's temperature, if not 1.", "T")
    ] = None
    precision: Annotated[
        Literal["fp32", "fp16", "bf16"] | None,
        _winning("--precision", "Allow for rounding in this type.", "fp32|fp16|bf16"),
    ] = None

    def options(self) -> QuestionOptions:
        """The keywords for the flags that were given."""
        given: dict[str, Any] = {
            name: value
            for name, value in asdict(self).items()
            if value is not None and value is not False
        }
        if self.logit_threshold is not None:
            given["logit_threshold"] = number_or_file(self.logit_threshold, "--logit-threshold")
        return cast(QuestionOptions, given)
