"""The checker's sweep on a torch device. Whoever hands it to the kernel trusts it.

It works in float64, because a GPU may lower the precision of a float32 product (TF32), which the
error bounds in docs/specification/certificate.md do not allow.
"""

import torch
from torch import Tensor

from certify.kernel import filters
from certify.kernel.floats import Floats, Indices, Mask, row_slices
from certify.machine.devices import on_device_thread

# At 4,096 features, one tile of rows takes 512 MB in float64.
TILE_RIVALS = 16384


class TorchSweep:
    """A `filters.Sweep`. The projected rows stay on the device until others are given."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._resident: tuple[Floats, Tensor] | None = None
        # After any error but a lack of memory, nothing that the device says is trusted.
        self.failure: str | None = None

    def __call__(self, y: Floats, classes: Indices, rows: Floats, contenders: Mask) -> Floats:
        best = on_device_thread(self.device, self._attempt, y, classes, rows, contenders)
        return filters.best_rivals(y, classes, rows, contenders) if best is None else best

    def _attempt(
        self, y: Floats, classes: Indices, rows: Floats, contenders: Mask
    ) -> Floats | None:
        if self.failure:
            return None
        on_device = (torch.tensor(x, device=self.device) for x in (y, classes.copy(), ~contenders))
        try:
            points, owners, left_out = on_device
            return _best_rivals(points.double(), owners, self._upload(rows), left_out).cpu().numpy()
        except RuntimeError as error:
            if not isinstance(error, torch.OutOfMemoryError):
                self.failure = f"the GPU failed, so the sweep went on on the CPU: {error}"
            return None

    def _upload(self, rows: Floats) -> Tensor:
        resident = self._resident
        if resident is None or resident[0] is not rows:
            # The old rows make room first.
            resident = self._resident = None
            resident = self._resident = rows, torch.from_numpy(rows).to(self.device)
        return resident[1]


def _best_rivals(points: Tensor, classes: Tensor, rows: Tensor, left_out: Tensor) -> Tensor:
    best = points.new_full((len(points),), -torch.inf)
    for part in row_slices(len(rows), 1, cells=TILE_RIVALS):
        logits = points @ rows[part].double().T
        is_own = classes[:, None] == torch.arange(part.start, part.stop, device=rows.device)
        logits.masked_fill_(is_own | left_out[part], -torch.inf)
        best = torch.maximum(best, logits.amax(dim=1))
    return best
