"""The `certify` command: its subcommands, their help, and what each kind of failure exits with."""

import importlib
import traceback
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from certify.cli.command import Panel, option
from certify.cli.exits import Exit, interruption
from certify.cli.output import say, say_json
from certify.kernel.errors import CertifyError, Rejected

# Each is a function of that name, in a module of that name.
COMMANDS = (
    "prove",
    "check",
    "explain",
    "inspect",
    "report",
    "bundle",
    "survey",
    "diff",
    "compare",
    "generate",
    "verify",
    "supports",
)


class GroupedHelp(TyperCommand):
    """One line a flag, in groups, with the common job first."""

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


def application(arguments: Sequence[str]) -> typer.Typer:
    """Only the command that is named is imported, so `check` never loads the search."""
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback(invoke_without_command=True)(certify)
    for name in [name for name in COMMANDS if name in arguments[:1]] or COMMANDS:
        function = getattr(importlib.import_module(f"certify.cli.{name}"), name)
        app.command(cls=GroupedHelp, short_help=function.__doc__.partition("\n")[0])(function)
    return app


def certify(
    context: typer.Context,
    show_version: Annotated[bool, option("--version", "Print the version.")] = False,
    show_name: Annotated[bool, option("--name", "Print the program's name.")] = False,
) -> None:
    """Find the classes that a classifier can never predict, and prove it.

    Exit codes: 0 done, 1 rejected or gate failed, 2 bad input, 3 undecided, 130 interrupted.
    """
    if show_name or show_version:
        say("certify" if show_name else version("argmax-certify"))
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())
        raise typer.Exit(Exit.BAD_INPUT)


def run(arguments: Sequence[str]) -> int:
    def fail(code: Exit, kind: str, message: str) -> int:
        say((f"{kind}: ", "bold red"), message, stderr=True)
        if "--json" in arguments:
            say_json({"error": message, "kind": kind})
        return code

    try:
        code = int(application(arguments)(list(arguments), "certify", standalone_mode=False) or 0)
        # Typer turns Ctrl-C into this code.
        if code == Exit.INTERRUPTED:
            raise KeyboardInterrupt
    except Rejected as error:
        return fail(Exit.REJECTED, "rejected", str(error))
    except CertifyError as error:
        return fail(Exit.BAD_INPUT, "error", str(error))
    except typer.TyperException as error:
        return fail(Exit.BAD_INPUT, "error", f"{error.format_message()} (see --help)")
    except (KeyboardInterrupt, typer.Abort):
        return fail(Exit.INTERRUPTED, "interrupted", interruption(arguments))
    except MemoryError:
        return fail(Exit.BAD_INPUT, "error", "out of memory")
    except Exception as error:
        for line in traceback.format_exc().splitlines():
            say(line, stderr=True)
        return fail(Exit.BAD_INPUT, "crash", f"this is a bug in certify: {error!r}")
    return code
