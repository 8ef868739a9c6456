"""The mutants of a file of the kernel, and how one is put into the running program.

mutmut's operators make the changes. Its way of installing them skips decorated functions,
properties and constants, so here the code of the live function is replaced.
"""

import __future__

import importlib
import inspect
import sys
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import libcst as cst
import libcst.matchers as m
from libcst.metadata import PositionProvider, WhitespaceInclusivePositionProvider
from mutmut.mutation.mutators import mutation_operators

OPPOSITES = {"all": "any", "min": "max", "minimum": "maximum", "at_most": "below"}
OPPOSITES |= {new: old for old, new in OPPOSITES.items()}
REFUSAL = m.Call(m.Name("require") | m.Name("demand"))
FALSE, TRUE = cst.Name("False"), cst.Name("True")


@dataclass(frozen=True)
class Mutant:
    name: str
    path: Path
    # The class, if there is one, and the function, unless a constant is changed.
    owner: str | None
    function: str | None
    # The lines of the changed statement, and the whole definition after the change.
    lines: range
    source: str

    def install(self):
        module = importlib.import_module(".".join(self.path.with_suffix("").parts))
        holder = getattr(module, self.owner) if self.owner else module
        source = f"class {self.owner}:\n{self.source}" if self.owner else self.source
        code = compile(source, module.__file__, "exec", __future__.annotations.compiler_flag)
        exec(code, scope := dict(vars(module)))
        made = vars(scope[self.owner]) if self.owner else scope
        if self.function:
            live, new = _bare(vars(holder)[self.function]), _bare(made[self.function])
            # A mutant may have lost its call of super(), and with it a free variable.
            live.__code__ = new.__code__.replace(co_freevars=live.__code__.co_freevars)
            live.__defaults__, live.__kwdefaults__ = new.__defaults__, new.__kwdefaults__
            return
        importers = [x for name, x in sys.modules.items() if name.startswith(("certify", "tests"))]
        for name in (name for name in made if not name.startswith("__")):
            if (old := vars(holder).get(name)) is made[name]:
                continue
            for place in [holder] if self.owner else importers:
                if name in vars(place) and vars(place)[name] is old:
                    setattr(place, name, made[name])


def _bare(function):
    """The function under its decorators."""
    for wrapped in ("fget", "func", "__func__"):
        function = getattr(function, wrapped, function)
    return inspect.unwrap(function)


def _changes(node):
    """Each node to replace, and by what. Strings stay: they are messages, or names of arrays."""
    for kind, name, operator in mutation_operators:
        # A refusal with an argument less refuses everything, or loses only its message.
        pointless = name == "argument.removal" and m.matches(node, REFUSAL)
        if isinstance(node, kind) and not name.startswith("string") and not pointless:
            yield from ((node, new) for new in operator(node))
    # mutmut has no operator that drops a check or a term, which is what a checker must fear most.
    if isinstance(node, cst.If):
        yield node.test, FALSE
    elif isinstance(node, cst.Expr) and isinstance(node.value, cst.Call):
        yield node, cst.Pass()
    elif isinstance(node, cst.BooleanOperation):
        neutral = TRUE if isinstance(node.operator, cst.And) else FALSE
        yield from ((node.left, neutral), (node.right, neutral))
    elif isinstance(node, cst.BinaryOperation) and isinstance(node.operator, cst.Add | cst.BitAnd):
        for side in (node.left, node.right):
            yield node, side.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
    elif isinstance(node, cst.Name) and node.value in OPPOSITES:
        yield node, node.with_changes(value=OPPOSITES[node.value])
    elif isinstance(node, cst.Name) and node.value == "abs":
        yield node, cst.Name("real")


def _nodes(node, statement):
    """The nodes that run, each with the simple statement or the heading that it is part of."""
    if isinstance(node, cst.Annotation | cst.Decorator | cst.Raise | cst.FormattedString):
        return
    if isinstance(node, cst.BaseStatement):
        statement = node
    yield node, statement
    for child in [node.args[0]] if m.matches(node, REFUSAL) else node.children:
        yield from _nodes(child, statement)


def _definitions(module):
    for node in module.body:
        if isinstance(node, cst.ClassDef):
            yield from ((node.name.value, member) for member in node.body.body)
        else:
            yield None, node


def mutants_of(path):
    text = path.read_text()
    wrapper = cst.MetadataWrapper(cst.parse_module(text))
    spans = wrapper.resolve(WhitespaceInclusivePositionProvider)
    places = wrapper.resolve(PositionProvider)
    starts = [0, 0, *accumulate(map(len, text.splitlines(keepends=True)))]
    seen = Counter()

    def offsets(node):
        return [starts[at.line] + at.column for at in (spans[node].start, spans[node].end)]

    assignment = m.SimpleStatementLine([m.Assign() | m.AnnAssign()])
    constants = [offsets(node) for node in wrapper.module.body if m.matches(node, assignment)]
    for owner, definition in _definitions(wrapper.module):
        function = definition.name.value if isinstance(definition, cst.FunctionDef) else None
        first, last = offsets(definition)
        # A module's later constants may be made from this one.
        later = [] if owner or function else [x for x in constants if x[0] >= last]
        for node, statement in _nodes(definition, definition):
            block, place = getattr(statement, "body", None), places[statement]
            end = places[block].start if isinstance(block, cst.IndentedBlock) else place.end
            for old, new in _changes(node):
                (start, stop), written = offsets(old), wrapper.module.code_for_node(new)
                if written == "real":
                    written = "real" if text[start - 1] == "." else "(lambda x: x)"
                before = text[text.rfind("\n", 0, start) + 1 : start]
                after = text[stop : text.find("\n", stop)]
                shown = f"{before}«{text[start:stop]} → {written}»{after}"
                name = f"{path.stem}.{function or owner or ''}: {' '.join(shown.split())}"
                seen[name] += 1
                name += f" ({seen[name]})" * (seen[name] > 1)
                lines = range(place.start.line, end.line + (end is place.end))
                if isinstance(statement, cst.FunctionDef):
                    lines = range(place.start.line, place.end.line + 1)
                source = text[first:start] + written + text[stop:last]
                source += "".join(text[slice(*x)] for x in later)
                yield Mutant(name, path, owner, function, lines, source)
