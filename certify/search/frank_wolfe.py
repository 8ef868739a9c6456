"""The batched corrective Frank–Wolfe pre-screen.

Each round prices all rows with one matrix product, adds the worst few to each claim's working
set and re-optimises over that set. The host is consulted once a round, for the whole batch.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from torch import Tensor

from certify.kernel.floats import Indices
from certify.machine.budget import Budget
from certify.search.corral import least_push, reoptimise
from certify.search.device import DeviceGeometry
from certify.search.pricing import Pricing
from certify.search.screened import NO_ROW, Screened

# How many numbers a batch's atoms and Gram matrices may hold.
HOST_CELLS, GPU_CELLS = 2**21, 2**28


@dataclass(frozen=True, eq=False)
class _State:
    claims: Tensor
    # The point is v / weight.
    v: Tensor
    weight: Tensor
    rows: Tensor
    atoms: Tensor
    strict: Tensor
    alpha: Tensor

    def select(self, chosen: Tensor | slice) -> "_State":
        return _State(*(getattr(self, field.name)[chosen] for field in fields(self)))


def screen(
    pricing: Pricing, claims: Indices, budget: Budget, *, precise: bool, rounds: int
) -> Iterator[Screened]:
    """Run until every claim is won, refuted or stuck. `precise` prices in float64 if it can."""
    space, d = pricing.space, pricing.space.weights.shape[1]
    cells = HOST_CELLS if space.on_host else GPU_CELLS
    waiting = [(_start(pricing, torch.tensor(claims).to(space.device)), 0)]
    while waiting:
        budget.check()
        state, done = waiting.pop()
        batch, width = state.alpha.shape
        few = min(max(8, width // 3), 96)
        size = batch * (width + few) * (width + few + d)
        if size > cells and batch > 1:
            halves = slice(batch // 2, None), slice(batch // 2)
            waiting += [(state.select(half), done) for half in halves]
            continue
        try:
            finished, going = _round(pricing, state, few, precise, last=done >= rounds)
        except RuntimeError as error:
            if batch == 1 or not _out_of_memory(error):
                raise
            cells = size // 2
            waiting.append((state, done))
            continue
        yield from finished
        if len(going.claims):
            waiting.append((going, done + 1))


def _out_of_memory(error: RuntimeError) -> bool:
    # Only CUDA raises a class of its own.
    return isinstance(error, torch.OutOfMemoryError) or "memory" in str(error)


def _start(pricing: Pricing, claims: Tensor) -> _State:
    v = pricing.first_guesses(claims)
    empty = v.new_zeros(len(v), 0)
    atoms = v.new_zeros(len(v), 0, v.shape[1] + 1)
    weight = v.norm(dim=1, keepdim=True).clamp(min=1e-30)
    return _State(claims, v, weight, empty.long(), atoms, empty, empty)


def _round(
    pricing: Pricing, state: _State, few: int, precise: bool, *, last: bool
) -> tuple[list[Screened], _State]:
    space = pricing.space
    tolerance = torch.finfo(space.dtype).eps ** 0.5
    x = _point(space, state)
    rows, above, below = pricing.worst_rows(state.claims, x, few, precise=precise)
    atoms = space.atoms(above, below)
    gaps = torch.bmm(atoms[:, :, :-1], x[:, :, None])[:, :, 0] + atoms[:, :, -1]
    won = gaps.amin(dim=1) > tolerance / 8 * (1 + x.norm(dim=1))
    winners = _leave(space, state.select(won), won=True)
    width = state.alpha.shape[1]
    state = _extend(space, state, rows, atoms).select(~won)
    if not len(state.claims):
        return [winners], state

    # Pricing again repays more than finishing the optimisation would.
    steps = state.alpha.shape[1] - width + 2
    alpha = reoptimise(state.atoms, state.strict, state.alpha, ball=space.round, steps=steps)
    total = torch.bmm(alpha[:, None, :], state.atoms)[:, 0]
    v, weight = total[:, :-1], total[:, -1:] + least_push(space.dtype)
    if space.round:
        weight = torch.maximum(weight, v.norm(dim=1, keepdim=True))
    dual = torch.bmm((alpha * (state.rows != NO_ROW))[:, None, :], state.atoms)[:, 0]
    refuted = space.support(dual[:, :-1]) + dual[:, -1] < -tolerance
    refuted |= (v.norm(dim=1) < tolerance) & (total[:, -1] < tolerance)
    moved = (v - state.v).norm(dim=1) + (weight - state.weight).abs()[:, 0] > tolerance**1.5
    going = ~refuted & moved & (not last)
    state = replace(state, v=v, weight=weight, alpha=alpha)
    others = _leave(space, state.select(~going), refuted=refuted[~going])
    return [winners, others], _drop_inactive(state.select(going))


def _point(space: DeviceGeometry, state: _State) -> Tensor:
    x = state.v / state.weight.clamp(min=least_push(space.dtype) / 2)
    return x.clamp(space.lower, space.upper)


def _extend(space: DeviceGeometry, state: _State, rows: Tensor, atoms: Tensor) -> _State:
    """Add the new rows' atoms and, in a box, its worst faces and the atom for λ > 0."""
    strict = torch.ones_like(atoms[:, :, 0])
    if not space.round:
        positive = torch.zeros_like(atoms[:, :1])
        positive[:, :, -1] = 1
        atoms, strict = torch.cat([atoms, positive], 1), torch.cat([strict, strict[:, :1]], 1)
    if space.has_faces:
        faces = space.worst_faces(state.v, state.weight, rows.shape[1])
        atoms, strict = torch.cat([atoms, faces], 1), torch.cat([strict, 0 * faces[:, :, 0]], 1)
    rows = torch.nn.functional.pad(rows, (0, atoms.shape[1] - rows.shape[1]), value=NO_ROW)
    alpha = torch.zeros_like(strict)
    if not state.alpha.shape[1]:
        alpha[:, 0] = 1
    return replace(
        state,
        rows=torch.cat([state.rows, rows], 1),
        atoms=torch.cat([state.atoms, atoms], 1),
        strict=torch.cat([state.strict, strict], 1),
        alpha=torch.cat([state.alpha, alpha], 1),
    )


def _drop_inactive(state: _State) -> _State:
    if not len(state.claims):
        return state
    width = max(1, int((state.alpha > 0).sum(dim=1).max()))
    alpha, kept = state.alpha.topk(width)
    return replace(
        state,
        rows=state.rows.gather(1, kept),
        atoms=state.atoms.gather(1, kept[:, :, None].expand(-1, -1, state.atoms.shape[2])),
        strict=state.strict.gather(1, kept),
        alpha=alpha,
    )


def _leave(
    space: DeviceGeometry, state: _State, *, won: bool = False, refuted: Tensor | None = None
) -> Screened:
    count = len(state.claims)
    return Screened(
        claims=state.claims.cpu().numpy(),
        won=np.full(count, won),
        refuted=np.zeros(count, bool) if refuted is None else refuted.cpu().numpy(),
        x=_point(space, state).cpu().numpy(),
        rows=state.rows.cpu().numpy(),
        alpha=state.alpha.cpu().numpy(),
    )
