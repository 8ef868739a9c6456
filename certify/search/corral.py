"""The corrective step of Frank–Wolfe: Wolfe's active-set method, for a batch of working sets.

Plain Frank–Wolfe steps converge too slowly.

With atoms h = (a, β) and weights α ≥ 0 for which `strict·α = 1`, it minimises
`‖Σ α h + (0, σ)‖²`. The minimiser (v, λ) has a positive product with every atom unless it is zero,
so v/λ wins on the working set or else α refutes.

In a box, σ is a tiny constant, which makes a refutation strict where it can be, and the faces are
atoms that are not `strict`. In the unit ball, σ follows `‖v‖ - β`; then λ = ‖v‖, and the gradient
is that of the dual objective `‖v‖ + β`.

The active atoms are the "corral". The inverse of their Gram matrix is kept by rank-one updates,
so a step is a few batched products, the same for every class and with no read by the host.
"""

import torch
from torch import Tensor


def least_push(dtype: torch.dtype) -> float:
    """The smallest σ."""
    return torch.finfo(dtype).eps ** 0.4


def reoptimise(atoms: Tensor, strict: Tensor, alpha: Tensor, *, ball: bool, steps: int) -> Tensor:
    """Better weights, after `steps` changes to each corral. Atoms are [batch, slots, d + 1]."""
    eps, floor = torch.finfo(atoms.dtype).eps, least_push(atoms.dtype)
    beta = atoms[:, :, -1].contiguous()
    # The extra term is constant where strict·α = 1, and makes a corral's block invertible.
    gram = torch.baddbmm(strict[:, :, None] * strict[:, None, :], atoms, atoms.mT)
    active = alpha > 0
    inverse = _inverse_on(gram, active)
    each = torch.arange(len(alpha), device=alpha.device)
    slots = torch.arange(alpha.shape[1], device=alpha.device)
    blocked = torch.zeros_like(active[:, :1])
    blocker = torch.zeros_like(each[:, None])
    sigma = torch.full_like(alpha[:, :1], floor)

    for _ in range(steps):
        pull = _times(alpha, gram)
        if ball:
            mean_beta = _dot(alpha, beta)
            length = (_dot(alpha, pull) - 1 - mean_beta**2).clamp(min=0).sqrt()
            sigma = torch.where(blocked, sigma, (length - mean_beta).clamp(min=0) + floor)
        gradient = torch.addcmul(pull, sigma, beta)
        gradient = gradient - _dot(alpha, gradient) * strict

        # Either the atom that blocked the last step leaves, or the most promising one enters.
        gain, best = gradient.masked_fill(active, 0).min(dim=1, keepdim=True)
        slot = torch.where(blocked, blocker, best)
        chosen = slots == slot
        column = torch.where(blocked, chosen.to(gram.dtype), gram[each, slot[:, 0]])
        update = _times(column, inverse)
        overlap = _dot(update, column)
        pivot = torch.where(blocked, -overlap, column.gather(1, slot) - overlap)
        # A copy of an active atom gains no more than that atom does, and must stay out.
        noise = (gradient * active).amin(dim=1, keepdim=True) - 16 * eps
        enters = ~blocked & (gain < 1.25 * noise) & (pivot > 4096 * eps)
        update = update - (chosen & enters).to(update.dtype)
        factor = torch.where(blocked | enters, 1 / pivot, 0)
        inverse.addcmul_((update * factor)[:, :, None], update[:, None, :])
        active = active ^ (chosen & (blocked | enters))

        # Newton's step to the minimiser over the corral's affine hull, cut short at α = 0.
        solved = torch.bmm(torch.stack([gradient, strict], 1) * active[:, None, :], inverse)
        descent, normal = (solved * active[:, None, :]).unbind(1)
        multiplier = (_dot(descent, strict) + 1 - _dot(alpha, strict)) / _dot(normal, strict)
        direction = multiplier * normal - descent
        room, blocker = torch.where(direction < 0, alpha / -direction, 2).min(dim=1, keepdim=True)
        blocked = room < 1
        alpha = torch.addcmul(alpha, room.clamp(max=1), direction).clamp(min=0)
        alpha = alpha.masked_fill((slots == blocker) & blocked, 0)
    return alpha


def _inverse_on(gram: Tensor, active: Tensor) -> Tensor:
    """The inverse of the active block, with zeros around it."""
    both = active[:, :, None] & active[:, None, :]
    identity = torch.eye(gram.shape[1], dtype=gram.dtype, device=gram.device)
    return (torch.linalg.inv_ex(torch.where(both, gram, identity)).inverse * both).contiguous()


def _times(vectors: Tensor, symmetric: Tensor) -> Tensor:
    return torch.bmm(vectors[:, None, :], symmetric)[:, 0]


def _dot(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(dim=1, keepdim=True)
