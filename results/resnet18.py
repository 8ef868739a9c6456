"""timm's resnet18.a1_in1k (Wightman, Touvron and Jégou, 2021), on pixels from 0 to 1."""

import json
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

NAME, SHAPE = "timm/resnet18.a1_in1k", (3, 224, 224)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        shrink = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*shrink if stride > 1 else ())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (y + self.downsample(x)).relu()


class ResNet18(nn.Module):
    def __init__(self, mean: list[float], std: list[float]) -> None:
        super().__init__()
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(inputs, outputs), Block(outputs, outputs))
            for inputs, outputs in ((64, 64), (64, 128), (128, 256), (256, 512))
        )
        self.pool, self.fc = nn.MaxPool2d(3, 2, 1), nn.Linear(512, 1000)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        x = self.pool(self.bn1(self.conv1((pixels - self.mean) / self.std)).relu())
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def pretrained() -> ResNet18:
    settings = json.loads(Path(hf_hub_download(NAME, "config.json")).read_text())["pretrained_cfg"]
    model = ResNet18(settings["mean"], settings["std"])
    model.load_state_dict(load_file(hf_hub_download(NAME, "model.safetensors")))
    return model.eval()
