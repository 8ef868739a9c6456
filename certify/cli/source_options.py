"""The flags that describe a source, which every command takes. `Choices` declares them."""

from dataclasses import Field, fields
from inspect import Parameter, Signature
from typing import Annotated, Any

from certify.cli.command import Panel, option
from certify.model.head import Head
from certify.sources import load
from certify.sources.choices import Choices, flag

# Any other choice is typed as text: a name or a path, where Python may also pass the values.
_PARSED_TYPES = (bool, bool | None, int | None, float | None)


def _parameter(choice: Field[Any]) -> Parameter:
    spelling = flag(choice.name)
    if choice.type == bool | None:
        spelling += "/" + flag(f"no_{choice.name}")
    kind = choice.type if choice.type in _PARSED_TYPES else str | None
    described = option(spelling, choice.metadata["help"], choice.metadata["metavar"], Panel.SOURCE)
    annotation = Annotated[kind, described]  # type: ignore[valid-type]
    return Parameter(
        choice.name, Parameter.KEYWORD_ONLY, default=choice.default, annotation=annotation
    )


class SourceOptions(Choices):
    __signature__ = Signature([_parameter(choice) for choice in fields(Choices)])

    def load(self, source: str) -> Head:
        return load(source, **self.given())
