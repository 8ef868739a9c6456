"""The geometry as torch tensors, kept on the device."""

import warnings
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from certify.kernel.floats import Floats, row_slices
from certify.search.geometry import Geometry


def working_dtype(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


class DeviceGeometry:
    def __init__(self, geometry: Geometry, device: torch.device) -> None:
        self.device, self.dtype = device, working_dtype(device)
        self.round, self.centred, self.need = geometry.round, geometry.centred, float(geometry.need)
        with warnings.catch_warnings(action="ignore"):
            # On a CPU this shares the read-only head, which is never written to.
            weights = torch.from_numpy(geometry.weights)
        stored = torch.float32 if self.dtype == torch.float32 else weights.dtype
        self.weights = weights.to(device, stored)
        sample = geometry.weights[:: 1 + len(weights) // 4096]
        self.mean = self.tensor(sample.mean(axis=0, dtype=float))
        self.gain, self.shift = self.tensor(geometry.gain), self.tensor(geometry.shift)
        self.lower, self.upper = self.tensor(geometry.lower), self.tensor(geometry.upper)
        self.bias, self.offsets = self.tensor(geometry.bias), self.tensor(geometry.offsets)
        self.handicaps = self.tensor(geometry.handicaps)
        self.has_faces = bool(np.isfinite([geometry.lower, geometry.upper]).any())
        self.on_host = device.type == "cpu"

    def tensor(self, values: Floats) -> Tensor:
        return torch.tensor(values, dtype=self.dtype).to(self.device)

    def centre(self, vectors: Tensor) -> Tensor:
        return vectors - vectors.mean(dim=-1, keepdim=True) if self.centred else vectors

    def atoms(self, above: Tensor, below: Tensor) -> Tensor:
        """As `Geometry.atoms`, for a batch of claims with the same number of rows each."""
        differences = self.weights[above].to(self.dtype) - self.weights[below]
        beta = differences @ self.shift + (self.bias[above] - self.bias[below]) - self.need
        beta -= self.handicaps[above]
        atoms = torch.cat([self.centre(differences * self.gain), beta[:, :, None]], dim=2)
        lengths = atoms.norm(dim=2)
        lengths = lengths.masked_fill(lengths == 0, 1)
        return atoms / lengths[:, :, None]

    def logits(
        self, x: Tensor, offsets: Tensor, width: int, *, precise: bool, among: Tensor | None = None
    ) -> Iterator[tuple[slice, Tensor]]:
        """The logits at some of the points at a time, padded to `width` with minus infinity.

        `among` holds some of the head's rows, and takes its place.
        """
        head = self.weights if among is None else among
        n, dtype = len(head), self.dtype if precise else torch.float32
        z, offsets = (self.gain * self.centre(x)).to(dtype), offsets.to(dtype)
        # Small enough for the cache where the product is cheap, large enough to pay for reading W.
        points = min(512, max(64, 2 * z.shape[1])) if self.on_host else max(1, 2**28 // n)
        buffer = z.new_full((min(points, len(z)), width), -torch.inf)
        tiles = [slice(0, n)] if dtype == head.dtype else row_slices(*head.shape)
        for part in row_slices(len(z), 1, cells=points):
            logits = buffer[: part.stop - part.start]
            for tile in tiles:
                weights = head[tile].to(dtype)
                torch.addmm(offsets[tile], z[part], weights.T, out=logits[:, tile])
            yield part, logits

    def worst_faces(self, v: Tensor, weight: Tensor, count: int) -> Tensor:
        """Atoms for the faces of the box that the points `v / weight` are furthest beyond."""
        d = v.shape[1]
        ends = torch.cat([-self.lower, self.upper])
        lengths = (1 + ends**2).sqrt()
        slack = ((torch.cat([v, -v], dim=1) + weight * ends) / lengths).nan_to_num(nan=torch.inf)
        slack, faces = slack.topk(min(count, 2 * d), largest=False)
        normals = torch.zeros(*faces.shape, d, dtype=v.dtype, device=v.device)
        normals.scatter_(2, (faces % d)[:, :, None], (1 - 2 * (faces // d)).to(v.dtype)[:, :, None])
        atoms = torch.cat([normals, ends[faces][:, :, None]], dim=2) / lengths[faces][:, :, None]
        return torch.where(slack.isfinite()[:, :, None], atoms, 0)

    def support(self, v: Tensor) -> Tensor:
        """As `Geometry.support`, for a batch."""
        if self.round:
            return v.norm(dim=1)
        return torch.where(v == 0, 0, v * torch.where(v > 0, self.upper, self.lower)).sum(dim=1)
