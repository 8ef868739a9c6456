"""Trains a small network that inspects parts, and quantises it as most people would."""

from pathlib import Path

import onnxruntime.quantization as quantization
import torch
from torch import nn

NAMES = ["good", "scratched", "glare"]
torch.manual_seed(0)
torch.set_num_threads(1)
# Pictures of 6 by 6 pixels: dark parts, of which some have a lighter line, and some are dazzling.
kinds = torch.arange(300) % 3
pictures = 0.1 * torch.rand(300, 1, 6, 6)
pictures[kinds == 1, :, 2] += 0.2
pictures[kinds == 2] += 0.9

layers = nn.Conv2d(1, 2, 3), nn.ReLU(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(8, 3)
model = nn.Sequential(*layers)
optimiser = torch.optim.Adam(model.parameters(), 0.03, weight_decay=0.001)
for _ in range(200):
    optimiser.zero_grad()
    nn.functional.cross_entropy(model(pictures), kinds).backward()
    optimiser.step()
print(f"accuracy {(model(pictures).argmax(1) == kinds).float().mean():.0%}")
torch.onnx.export(model, (pictures[:1],), "parts.onnx", input_names=["x"], dynamo=False)


class Calibration(quantization.CalibrationDataReader):
    """The pictures of an ordinary day, on which the sun did not shine in."""

    rows = iter(pictures[kinds != 2, None].numpy())

    def get_next(self):
        return next(({"x": row} for row in self.rows), None)


quantization.quantize_static("parts.onnx", "parts-int8.onnx", Calibration())
Path("names.txt").write_text("\n".join(NAMES))
