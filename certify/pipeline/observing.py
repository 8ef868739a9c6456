"""Runs the head on real examples: which claims hold at some row, and how each class does.

These are observations in floats. A row becomes a witness only if the checker accepts it.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from certify.kernel.errors import require
from certify.kernel.evidence import Evidence
from certify.kernel.floats import Floats, Indices, Mask, row_slices, widen
from certify.kernel.integers import integers
from certify.kernel.problem import Problem
from certify.kernel.rules.point import Witness, WitnessBlock
from certify.kernel.statement import Statement
from certify.machine.budget import Budget
from certify.model.head import Head
from certify.model.origin import TYPE_NAMES
from certify.model.whole import model_for, point_ends
from certify.pipeline.result import Result, Sightings
from certify.pipeline.runners import Progress
from certify.pipeline.tally import CACHED_CELLS, Details, Tally
from certify.pipeline.worker import Settings
from certify.questions import inquiry_of
from certify.sources.examples import Batch, Examples, examples_of
from certify.sources.texts import Text
from certify.text import counted, plural

# A norm layer's real outputs are rounded, and leave its range by up to 0.2% in bfloat16.
NORM_TOLERANCE = 0.01
# A float32 differs by up to this share from the decimal that it is printed as.
BOX_TOLERANCE = 2.0**-23
# A lead of this share of the logits survives inference in float32.
ROOM = 1e-4
# How many logits are held at once, but for at least so many rows.
TILE_CELLS, LEAST_ROWS = 2**21, 128
# A small head is run in float64. A large one is not copied into the order that multiplies fastest.
SMALL_HEAD, LARGE_HEAD = 2**20, 2**25


class Observation:
    """Reads all of the data, or as much as the budget allows."""

    @np.errstate(all="ignore")
    def __init__(
        self,
        head: Head,
        statement: Statement,
        data: object,
        settings: Settings,
        progress: Progress | None,
    ) -> None:
        require(not statement.of_rules, "--rules takes no data or text: name tables in the rules")
        if statement.domain.inputs:
            statement = replace(statement, precision=None)
        self.head, self.statement, self.inquiry = head, statement, inquiry_of(statement)
        self.problem = Problem(model_for(head, statement.domain), statement)
        self.rows, self.outside, self.warnings = 0, 0, list[str]()
        # For each claim, its best lead so far and the values at that row.
        self.leads, self.best = np.zeros(statement.question.count), dict[int, Floats]()
        self.tally = self._new_tally() if statement.question.about_classes else None
        budget, tell = settings.budget, progress or (lambda *_: None)
        tell("reading the data", 0, 0)
        examples = self._examples(data, settings.device, budget)
        finished = self._run(examples, budget, tell)
        self.details = Details(examples.noun, examples.why_unlabelled, finished, self.tally)
        if self.tally:
            best_rows = self.tally.best_row[self.tally.best > -np.inf]
            self.tally.places = {row: examples.place(row) for row in set(best_rows.tolist())}
        if not finished:
            self.warnings.append(f"the time limit came after {counted(self.rows, examples.noun)}")
        if self.outside:
            self.warnings.append(
                f"{self.outside:,} of the data's {counted(self.rows, examples.noun)} lie outside "
                "the domain, and are left out"
            )

    def added_to(self, result: Result) -> Result:
        possible = result.argmaxable + result.within_rounding + result.undecided
        seen = tuple(sorted(self.best.keys() & set(possible)))
        never_seen = tuple(k for k in result.argmaxable if k not in self.best)
        sightings = Sightings(self.rows, self.outside, seen, never_seen, self.details)
        return replace(result, data=sightings, warnings=(*result.warnings, *self.warnings))

    @np.errstate(all="ignore")
    def evidence(self) -> Evidence:
        """Proposals: the best row of each claim that was seen."""
        claims = np.intersect1d(list(self.best), self.statement.claims).astype(np.int64)
        if not len(claims):
            return Evidence()
        values = np.array([self.best[k] for k in claims.tolist()], float)
        if not self.problem.model.network:
            return Evidence.of([WitnessBlock(claims, _as_points(self.problem, values)[0])])
        # An input must win with room to spare, in float32. The search does better for the others.
        roomy = self.leads[claims] > ROOM * np.abs(self._logits(values)).max(axis=1)
        lower, upper = point_ends(self.problem.domain, values.shape[1])
        near = values.astype(np.float32)
        near = np.where(near < lower, np.nextafter(near, np.inf), near)
        near = np.where(near > upper, np.nextafter(near, -np.inf), near)
        exact = zip(claims[roomy].tolist(), map(integers, near[roomy]), strict=True)
        return Evidence.of(Witness(k, tuple(x), q) for k, (x, q) in exact)

    def _new_tally(self) -> Tally:
        head, origin = self.head, self.head.origin
        unknown = head.multi_label or origin.unknown_scale or origin.unknown_probability
        return Tally(head.shape[0], self.statement.competing, has_softmax=not unknown)

    def _examples(self, data: object, device: str, budget: Budget) -> Examples:
        statement, warn = self.statement, self.warnings.append
        if not isinstance(data, Text):
            return examples_of(self.head, data, statement.domain.inputs, warn, budget)
        require(not statement.domain.inputs, "--text does not go with a box of inputs")
        from certify.sources.live.language_runs import TextRun

        precision = statement.precision.name if statement.precision else None
        return TextRun(self.head, data, precision, device, budget, warn)

    def _run(self, examples: Examples, budget: Budget, tell: Progress) -> bool:
        """Whether there was time for them all."""
        stage, done = f"running the {plural(examples.noun)}", 0
        trusted = examples.from_the_model and self.statement.domain == self.head.own_range
        tell(stage, 0, examples.count)
        for tile in () if budget.spent else self._tiles(examples):
            if budget.spent:
                return False
            self._add(tile, trusted)
            tell(stage, done := tile.start + len(tile.values), examples.count)
        return done == examples.count > 0 or not budget.spent

    def _tiles(self, examples: Examples) -> Iterator[Batch]:
        n = self.head.shape[0]
        for batch in examples.batches():
            for part in row_slices(len(batch.values), n, max(TILE_CELLS, LEAST_ROWS * n)):
                yield Batch(batch.start + part.start, batch.values[part], batch.labels[part])

    def _add(self, tile: Batch, trusted: bool) -> None:
        """What the model itself computes lies in its own range, however that was rounded."""
        usable = np.asarray(np.isfinite(tile.values).all(axis=1))
        usable &= trusted or _as_points(self.problem, widen(tile.values))[1]
        self.rows, self.outside = self.rows + len(usable), self.outside + int((~usable).sum())
        if not usable.any():
            return
        values, labels = tile.values[usable], tile.labels[usable]
        logits = self._logits(values)
        rows, claims, leads = self.inquiry.holding(self.problem, logits)
        self._keep_best(values, rows, claims, leads)
        if self.tally:
            self.tally.add_wins(labels, rows, claims)
            numbers = tile.start + np.flatnonzero(usable)
            self.tally.add_logits(self._for_softmax(logits), labels, numbers)

    def _keep_best(self, values: Floats, rows: Indices, claims: Indices, leads: Floats) -> None:
        before = self.leads[claims]
        np.maximum.at(self.leads, claims, leads)
        records = (leads > before) & (leads == self.leads[claims])
        for k, row in dict(zip(claims[records].tolist(), rows[records], strict=True)).items():
            self.best[k] = values[row].copy()

    def _logits(self, values: Floats) -> Floats:
        """Those whose highest wins, before any soft cap, and rounded as a precision has them."""
        head, network = self.problem.head, self.problem.model.network
        features = self._rounded(network.features(widen(values)) if network else values.copy())
        logits: Floats = features.astype(self._columns.dtype) @ self._columns
        if head.bias.any():
            logits += head.bias.astype(logits.dtype)
        logits = self._rounded(logits)
        return logits if head.scale == 1 else self._rounded(logits * head.scale)

    @cached_property
    def _columns(self) -> Floats:
        weights = self.problem.head.weights
        if weights.size > LARGE_HEAD:
            return weights.T
        return np.ascontiguousarray(weights.T, float if weights.size <= SMALL_HEAD else None)

    def _rounded(self, values: Floats) -> Floats:
        """In place. NumPy's own casts would take longer than the model."""
        if precision := self.statement.precision:
            import torch

            tensor = torch.from_numpy(values)
            for part in row_slices(len(values), values.shape[1], CACHED_CELLS):
                tensor[part] = tensor[part].to(getattr(torch, TYPE_NAMES[precision.name]))
        return values

    def _for_softmax(self, logits: Floats) -> Floats:
        if (cap := self.head.soft_cap) is not None:
            logits = cap * np.tanh(logits / cap)
        temperature = float(self.statement.question.t or self.head.origin.temperature)
        return logits if temperature == 1 else logits / temperature


def _as_points(problem: Problem, rows: Floats) -> tuple[Floats, Mask]:
    """The domain's points for these inputs or features, and which of them lie in it."""
    domain, width = problem.domain, rows.shape[1]
    lower, upper = point_ends(domain, width)
    nearest = np.clip(rows, lower, upper)
    inside: Mask = np.all(np.abs(rows - nearest) <= BOX_TOLERANCE * np.abs(nearest), axis=1)
    rows = nearest
    if domain.radius_squared is None:
        return rows, inside
    radius = float(domain.radius_squared) ** 0.5
    gain, shift = domain.gain_and_shift(width)
    # Where the gain is 0, only the shift is in the range.
    uncentred = np.where(rows == shift, 0, (rows - shift) / gain)
    points = domain.centre(uncentred)
    norms = np.linalg.norm(points, axis=1, keepdims=True)
    beyond = np.maximum(norms - radius, np.linalg.norm(uncentred - points, axis=1, keepdims=True))
    is_norm_range = domain.point_name == "u"
    inside &= beyond[:, 0] <= NORM_TOLERANCE * radius * is_norm_range
    return points * np.minimum(1, (1 - 1e-9) * radius / norms), inside
