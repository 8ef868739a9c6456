"""Finds each claim's worst rows on the device, from one product of the head with all the points."""

from typing import Any

import torch
from torch import Tensor

from certify.kernel.floats import Indices
from certify.kernel.problem import Problem
from certify.search.device import DeviceGeometry

# Rivals are ranked in groups of this many first: a maximum is far cheaper than a top-k.
GROUP = 32

# For each claim of a batch: some rows, and the classes above and below in each.
Priced = tuple[Tensor, Tensor, Tensor]


class Pricing:
    def __init__(self, space: DeviceGeometry, problem: Problem) -> None:
        self.space, self.n = space, problem.statement.shape[0]
        self.contenders = torch.tensor(problem.contenders, device=space.device)

    def first_guesses(self, claims: Tensor) -> Tensor:
        return self.space.gain.new_zeros(len(claims), len(self.space.gain))

    def worst_rows(self, claims: Tensor, x: Tensor, count: int, *, precise: bool) -> Priced:
        """For each claim, up to `count` rows that are least at its point. Some may be repeated."""
        raise NotImplementedError


class ArgmaxPricing(Pricing):
    def __init__(self, space: DeviceGeometry, problem: Problem) -> None:
        super().__init__(space, problem)
        self.offsets = space.offsets.masked_fill(~self.contenders, -torch.inf)
        self.least_rivals = max(1, int(problem.contenders.sum()) - 1)

    def first_guesses(self, claims: Tensor) -> Tensor:
        space = self.space
        return space.centre((space.weights[claims].to(space.dtype) - space.mean) * space.gain)

    def worst_rows(self, claims: Tensor, x: Tensor, count: int, *, precise: bool) -> Priced:
        count, groups = min(count, self.least_rivals), -(-self.n // GROUP)
        priced = self.space.logits(x, self.offsets, groups * GROUP, precise=precise)
        worst = [_largest(logits, claims[part], count) for part, logits in priced]
        rivals = torch.cat(worst).clamp(max=self.n - 1)
        return rivals, claims[:, None], rivals


class TieredPricing(ArgmaxPricing):
    """Tries a few likely rivals first. Only a point that beats those is priced against more."""

    def __init__(self, space: DeviceGeometry, problem: Problem, tiers: list[Indices]) -> None:
        super().__init__(space, problem)
        classes = [torch.tensor(tier, device=space.device) for tier in tiers]
        self.tiers = [(tier, space.weights[tier], self.offsets[tier]) for tier in classes]

    def worst_rows(self, claims: Tensor, x: Tensor, count: int, *, precise: bool) -> Priced:
        space = self.space
        rivals = claims.new_zeros(len(claims), count)
        going = torch.arange(len(claims), device=x.device)
        for classes, weights, offsets in self.tiers:
            own, width, worst = claims[going], (len(classes) // GROUP + 1) * GROUP, []
            places = torch.searchsorted(classes, own).clamp(max=len(classes) - 1)
            # A class that is not in the tier blanks a column of the padding.
            places = torch.where(classes[places] == own, places, width - 1)
            for part, logits in space.logits(
                x[going], offsets, width, precise=precise, among=weights
            ):
                worst.append(_largest(logits, places[part], count))
            rivals[going] = classes[torch.cat(worst).clamp(max=len(classes) - 1)]
            atoms = space.atoms(own[:, None], rivals[going, :1])[:, 0]
            going = going[(atoms[:, :-1] * x[going]).sum(dim=1) + atoms[:, -1] > 0]
            if not len(going):
                break
        return rivals, claims[:, None], rivals


def _largest(logits: Tensor, own: Tensor, count: int) -> Tensor:
    """The columns of each row's largest logits but its own, in falling order."""
    groups = logits.shape[1] // GROUP
    logits.scatter_(1, own[:, None], -torch.inf)
    top = logits.view(-1, GROUP, groups).amax(dim=1).topk(min(count, groups), sorted=False)
    members = torch.arange(GROUP, device=logits.device) * groups
    candidates = (top.indices[:, :, None] + members).flatten(1)
    return candidates.gather(1, logits.gather(1, candidates).topk(count).indices)


class TopKPricing(ArgmaxPricing):
    """Passes over the rivals that may be let off, so a win is a place among the top K."""

    def __init__(self, space: DeviceGeometry, problem: Problem) -> None:
        super().__init__(space, problem)
        self.spare = min(problem.question.spare, self.least_rivals - 1)

    def worst_rows(self, claims: Tensor, x: Tensor, count: int, *, precise: bool) -> Priced:
        rivals = super().worst_rows(claims, x, count + self.spare, precise=precise)[0]
        return rivals[:, self.spare :], claims[:, None], rivals[:, self.spare :]


class EachLabelPricing(Pricing):
    def worst_rows(self, claims: Tensor, x: Tensor, count: int, *, precise: bool) -> Priced:
        return _against_thresholds(claims[:, None] % self.n, claims[:, None] < self.n, self.n)


class _ListPricing(Pricing):
    """Gives every class the worst row that it takes part in, and picks the worst of those."""

    def __init__(self, space: DeviceGeometry, problem: Problem) -> None:
        super().__init__(space, problem)
        arrays: dict[str, Any] = problem.question.arrays()
        self.sizes = torch.tensor(arrays["sizes"], device=space.device)
        self.starts = self.sizes.cumsum(0) - self.sizes
        # The last entry is the padding.
        self.members = torch.tensor([*arrays["members"].tolist(), self.n], device=space.device)
        self.handicaps = space.handicaps[: self.n]
        self.places = torch.arange(max(1, arrays["sizes"].max()), device=space.device)

    def worst_rows(self, claims: Tensor, x: Tensor, count: int, *, precise: bool) -> Priced:
        parts = []
        for part, logits in self.space.logits(x, self.space.offsets, self.n + 1, precise=precise):
            these = claims[part, None]
            filled = self.places < self.sizes[these]
            lists = self.members[torch.where(filled, self.starts[these] + self.places, -1)]
            inside = torch.zeros_like(logits, dtype=torch.bool).scatter_(1, lists, True)
            parts.append(self._worst(lists, inside[:, :-1], logits, min(count, self.n)))
        rows, above, below = (torch.cat(column) for column in zip(*parts, strict=True))
        return rows, above, below

    def _worst(self, lists: Tensor, inside: Tensor, logits: Tensor, count: int) -> Priced:
        """`lists` is padded with n, and `logits` has a column n for it."""
        raise NotImplementedError

    def _least(self, gaps: Tensor, inside: Tensor, count: int) -> Tensor:
        """The classes with the least gaps. Where too few have a row, the first is repeated."""
        gaps = gaps.masked_fill_(~(inside | self.contenders), torch.inf)
        least, classes = gaps.topk(count, largest=False)
        return torch.where(least < torch.inf, classes, classes[:, :1])


class LabelSetPricing(_ListPricing):
    def _worst(self, lists: Tensor, inside: Tensor, logits: Tensor, count: int) -> Priced:
        room = logits[:, -1:] - logits[:, :-1]
        labels = self._least(torch.where(inside, -room - self.handicaps, room), inside, count)
        return _against_thresholds(labels, inside.gather(1, labels), self.n)


class TopSetPricing(_ListPricing):
    def _worst(self, lists: Tensor, inside: Tensor, logits: Tensor, count: int) -> Priced:
        logits = torch.where(inside, logits[:, :-1] - self.handicaps, logits[:, :-1])
        low, weakest = logits.masked_fill(~inside, torch.inf).min(dim=1, keepdim=True)
        outside = logits.masked_fill(inside | ~self.contenders, -torch.inf)
        high, strongest = outside.max(dim=1, keepdim=True)
        classes = self._least(torch.where(inside, logits - high, low - logits), inside, count)
        listed = inside.gather(1, classes)
        above, below = (
            torch.where(listed, classes, weakest),
            torch.where(listed, strongest, classes),
        )
        return above * self.n + below, above, below


class RankingPricing(_ListPricing):
    def _worst(self, lists: Tensor, inside: Tensor, logits: Tensor, count: int) -> Priced:
        last = lists.gather(1, (lists < self.n).sum(dim=1, keepdim=True) - 1)
        before = last.repeat(1, self.n + 1).scatter_(1, lists[:, 1:], lists[:, :-1])[:, :-1]
        gaps = logits.gather(1, before) - self.handicaps[before] - logits[:, :-1]
        gaps = gaps.scatter_(1, lists[:, :1], torch.inf)
        classes = self._least(gaps, inside, count)
        return classes, before.gather(1, classes), classes


def _against_thresholds(labels: Tensor, on: Tensor, threshold: int) -> Priced:
    return labels, torch.where(on, labels, threshold), torch.where(on, threshold, labels)
