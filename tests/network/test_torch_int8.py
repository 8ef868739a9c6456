"""Modules that torch.ao.quantization made."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.ao import quantization

from certify import InputBox, InputError, load, prove
from certify.model.operators import Opaque
from tests.network.noise import Lowered

pytestmark = pytest.mark.filterwarnings("ignore")
SHAPE = 1, 5, 5


class Residual(nn.Module):
    """Class 0 likes a bright picture, class 1 a dark one, and class 2 needs more than either."""

    def __init__(self):
        super().__init__()
        self.enter, self.leave = quantization.QuantStub(), quantization.DeQuantStub()
        self.first, self.relu = nn.Conv2d(1, 2, 2, bias=False), nn.ReLU()
        self.second, self.skip = nn.Conv2d(2, 2, 3, 1, 1, groups=2), nn.quantized.FloatFunctional()
        self.pools = nn.Sequential(nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.last = nn.Linear(2, 3)
        nn.init.uniform_(self.first.weight, 0.2, 0.3)
        nn.init.uniform_(self.second.weight, -0.02, 0.02)
        nn.init.zeros_(self.second.bias)
        self.last.weight.data = torch.tensor([[0.5, 0.5], [-0.5, -0.5], [1, 1]])
        self.last.bias.data = torch.tensor([-0.5, 0.5, -3])

    def forward(self, x):
        x = self.relu(self.first(self.enter(x)))
        return self.leave(self.last(self.pools(self.skip.add_relu(x, self.second(x)))))


def quantised(how):
    torch.manual_seed(0)
    model, greys = Residual().eval(), torch.linspace(0, 1, 9).view(-1, 1, 1, 1) * torch.ones(SHAPE)
    engine = torch.backends.quantized.engine
    if how == "static":
        model = quantization.fuse_modules(model, [["first", "relu"]])
        model.qconfig = quantization.get_default_qconfig(engine)
        (model := quantization.prepare(model))(greys)
        return quantization.convert(model)
    model.qconfig = quantization.get_default_qat_qconfig(engine, version=int(how != "faked"))
    (model := quantization.prepare_qat(model.train()))(greys)
    return (model if how == "observing" else model.apply(quantization.disable_observer)).eval()


@pytest.mark.parametrize("how", ["static", "faked", "fused"])
def test_it_is_proved_from_its_inputs(how):
    head = load(quantised(how), input_shape=SHAPE)
    assert head.graph.self_test.ran and not any(isinstance(x, Opaque) for x in head.graph.layers)
    result = prove(head, InputBox(0, 1), jobs=1)
    assert (result.argmaxable, result.unargmaxable) == ((0, 1), (2,))
    assert all(x.confirmed for x in result.replays.values())


def test_its_kernels_are_within_the_noise():
    graph = load(quantised("static"), input_shape=SHAPE).graph
    lowered, runtime = Lowered(graph, float32=True), graph.runtime
    nodes = [node for node in lowered.views if node in runtime.keys and node.inputs]
    batch = np.random.default_rng(0).random((64, *SHAPE), np.float32)
    shown = dict(zip(nodes, runtime.values(graph.inputs[0], batch, nodes), strict=True))
    assert 0.25 < max(lowered.excesses(batch, shown).values()) <= 1


def test_an_observer_that_is_on_is_refused():
    with pytest.raises(InputError, match="fused_moving_avg_obs_fake_quant"):
        prove(load(quantised("observing"), input_shape=SHAPE), InputBox(0, 1))
