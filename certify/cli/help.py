"""A command's help: one line a flag, in groups, with the common job first."""

from typing import Any

from typer.core import TyperCommand

from certify.cli.command import Panel


class GroupedHelp(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {
            title: [] for title in ("Arguments", "Options", *Panel)
        }
        for parameter in self.get_params(ctx):
            text = getattr(parameter, "help", None) or ""
            if parameter.param_type_name == "argument":
                sections["Arguments"].append((parameter.metavar or "", text))
                continue
            flags = ", ".join([*sorted(parameter.opts, key=len), *parameter.secondary_opts])
            title = getattr(parameter, "rich_help_panel", None) or "Options"
            sections[title].append((f"{flags} {parameter.metavar or ''}".strip(), text))
        for title, lines in sections.items():
            if lines:
                with formatter.section(title):
                    formatter.write_dl(lines)
