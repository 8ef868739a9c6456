"""Live torch modules, against what they compute in eval mode."""

import copy
import random
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parametrizations, prune

from certify.model.head import Head
from certify.model.operators import Opaque
from certify.sources import load
from certify.sources.live import torch_functions
from tests.sources.folders import refusal
from tests.sources.recorded import from_inputs

# torch warns of the old weight_norm, of TorchScript and of "same" padding.
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


class Net(nn.Module):
    """Two linear layers, and `forward` as a function of them and the input."""

    def __init__(self, forward):
        super().__init__()
        self.fc, self.body, self.function = nn.Linear(6, 4), nn.Linear(3, 6), forward
        self.register_buffer("prior", torch.tensor([0.5, -1, 2, 0]))

    def forward(self, x):
        return self.function(self, x)


def ending(tail):
    return Net(lambda net, x: tail(net, net.fc(net.body(x).relu())))


def trained(module):
    """New statistics and gains are trivial, which would hide mistakes."""
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            if tensor.is_floating_point():
                tensor.copy_(torch.randn_like(tensor) * 0.7)
            if name.endswith("running_var"):
                tensor.abs_().add_(0.3)
    return module


def assert_computes_alike(module, shape, **options):
    head = load(module, **options)
    inputs = torch.randn(16, *shape)
    with torch.no_grad():
        expected = module.eval()(inputs).numpy()
    found = from_inputs(head, inputs.numpy()).reshape(expected.shape)
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=2e-4)
    assert head.chain.self_test.ran
    return head


def random_model(draw):
    """A module, its input's shape, and whether its tail must be refused."""
    shape = draw.choice([(5,), (2, 9), (2, 9, 8)])
    activations = [nn.ReLU(True), nn.LeakyReLU(0.1), nn.ReLU6(), nn.Hardtanh(-0.5, 1), nn.Dropout()]
    activations += [nn.Tanh(), nn.GELU(), nn.SiLU(), nn.PReLU(), nn.Identity()]
    layers, axes, channels = [], len(shape) - 1, 2
    for _ in range(draw.randint(1, 2) if axes else 0):
        options = draw.choice(
            [{"stride": 2, "padding": 1}, {"padding": "same", "dilation": 3}, {"groups": 2}]
        )
        kinds = {kind: getattr(nn, f"{kind}{axes}d") for kind in ("Conv", "BatchNorm", "AvgPool")}
        layers += [
            kinds["Conv"](channels, 4, 2, bias=draw.random() < 0.5, **options),
            draw.choice(
                [
                    kinds["BatchNorm"](4),
                    kinds["AvgPool"](2, 1, 1, count_include_pad=draw.random() < 0.5),
                    getattr(nn, f"ZeroPad{axes}d")((1, 0, 2, 1)[: 2 * axes]),
                ]
            ),
            draw.choice(activations),
        ]
        channels = 4
    if axes and draw.random() < 0.4:
        layers.append(getattr(nn, f"AdaptiveAvgPool{axes}d")(1))
    layers.append(nn.Flatten())
    width = nn.Sequential(*layers).eval()(torch.zeros(2, *shape)).shape[1]
    for _ in range(draw.randint(0, 2)):
        norm = draw.choice([nn.BatchNorm1d(6), nn.LayerNorm(6), nn.RMSNorm(6), nn.Identity()])
        layers.append(nn.Sequential(nn.Linear(width, 6), norm, draw.choice(activations)))
        width = 6
    understood = [[], [nn.Softmax(1)], [nn.LogSoftmax(-1)], [nn.Sigmoid()], [nn.ReLU()]]
    understood += [[nn.BatchNorm1d(4)], [nn.BatchNorm1d(4, affine=False), nn.Softmax(1)]]
    refused = [[nn.GELU()], [nn.Softmax(0)], [nn.LayerNorm(4)], [nn.Softshrink()]]
    refused += [[nn.BatchNorm1d(4, track_running_stats=False)], [nn.ReLU(), nn.BatchNorm1d(4)]]
    tail = draw.choice(understood * 2 + refused)
    return trained(nn.Sequential(*layers, nn.Linear(width, 4), *tail)), shape, tail in refused


@pytest.mark.parametrize("case", range(80))
def test_random_sequential_modules(case):
    module, shape, is_refused = random_model(random.Random(case))
    if is_refused:
        assert "follows the last linear layer" in refusal(module, input_shape=shape)
        return
    head = assert_computes_alike(module, shape, input_shape=shape)
    assert head.chain.input_shape == shape
    assert not any(isinstance(layer, Opaque) for layer in head.chain.layers)
    if head.own_range is not None and hasattr(head.own_range, "lower"):
        features = head.chain.forward(torch.randn(50, *shape) * 5, stop=head.graph.features)
        assert (head.own_range.lower <= features).all() and (features <= head.own_range.upper).all()


def test_a_sequential_needs_no_weight_and_keeps_its_hash():
    module = nn.Sequential(nn.Linear(3, 6), nn.ReLU(), nn.Linear(6, 4))
    head = assert_computes_alike(module, (3,))
    expected = Head(module[2].weight, module[2].bias).sha256
    assert head.sha256 == load(module, weight="2.weight").sha256 == expected
    assert (head.origin.weight, head.origin.bias) == ("2.weight", "2.bias")
    assert "bare matrix" in load(module, weight="0.weight").origin.warnings[0]


def test_batch_norm_after_the_head_is_folded_in():
    module = trained(nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5)))
    head, inputs = load(module, weight="0.weight"), torch.randn(20, 3)
    assert head.sha256 == load(module).sha256
    expected = module.eval()(inputs).detach()
    np.testing.assert_allclose(inputs.numpy() @ head.weights.T + head.bias, expected, atol=1e-5)


@pytest.mark.parametrize(
    "reparametrise",
    [
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        parametrizations.orthogonal,
        lambda layer: prune.l1_unstructured(prune.l1_unstructured(layer, "weight", 5), "bias", 2),
    ],
)
def test_the_applied_weight_and_not_a_stale_one(reparametrise):
    layer = reparametrise(nn.Linear(3, 5))
    with torch.no_grad():  # As an optimiser's step does, after the last forward pass.
        for parameter in layer.parameters():
            parameter += torch.randn_like(parameter)
    state = copy.deepcopy(layer.state_dict())
    heads = [load(layer), load(nn.Sequential(nn.Linear(2, 3), layer))]
    heads.append(load(nn.ModuleDict({"fc": layer}), weight="fc.weight"))
    assert all(torch.equal(state[name], tensor) for name, tensor in layer.state_dict().items())
    layer.eval()(torch.zeros(1, 3))
    assert {head.sha256 for head in heads} == {Head(layer.weight, layer.bias).sha256}


def test_reading_changes_nothing():
    class Noisy(nn.Module):
        def forward(self, x):
            return x + 0 * (torch.rand(()) + random.random() + np.random.rand())

    module = nn.Sequential(
        Noisy(), nn.Linear(3, 6), nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(6, 4)
    )
    module[3].eval()

    def snapshot():
        return (
            [(part.training, len(part._forward_hooks)) for part in module.modules()],
            [tensor.tolist() for tensor in module.state_dict().values()],
            [(parameter.requires_grad, parameter.grad) for parameter in module.parameters()],
            (torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[2]),
        )

    before = snapshot()
    assert load(module).chain.self_test.ran
    assert snapshot() == before


def test_a_closure_does_not_reach_the_original():
    norm = nn.BatchNorm1d(6)
    module = Net(lambda net, x: net.fc(norm(net.body(x))))
    module.norm, module.lock = norm, threading.Lock()
    assert "whole model" in load(module).graph.self_test.note
    assert norm.num_batches_tracked == 0 and not norm.running_mean.any()


@pytest.mark.parametrize(
    "tail",
    [
        lambda net, y: y / 1.5 + net.prior,
        lambda net, y: 1 - y * net.prior,
        lambda net, y: y.mul_(2).sub_(net.prior).softmax(dim=-1),
        lambda net, y: F.log_softmax(y.view(-1, 4, 1), 1).squeeze(-1).exp(),
        lambda net, y: (y + net.prior).argmax(1),
        lambda net, y: torch.argmin(y, dim=-1, keepdim=True),
        lambda net, y: y.sigmoid() > 0.3,
        lambda net, y: -y,
    ],
)
def test_what_follows_the_head_is_accounted_for(tail):
    assert_computes_alike(ending(tail), (3,))


def test_a_soft_cap():
    head = load(ending(lambda net, y: 32 * torch.tanh(y / 32)))
    assert (head.scale, head.soft_cap) == (1, 32)


def masked(net, y):
    y[:, 0] = -1e9
    return y


def masked_through_a_view(net, y):
    y[:, 0].fill_(-1e9)
    return y


def shifted_behind_the_record(net, y):
    y.data[:, 0] += 1
    return y


@pytest.mark.parametrize(
    ("tail", "cause"),
    [
        (lambda net, y: y.abs(), "abs follows"),
        (lambda net, y: y[:, :3], "(getitem) follows"),
        (lambda net, y: y[:, [1, 0, 2, 3]], "(getitem) follows"),
        (lambda net, y: y.flip(1), "(flip) follows"),
        (lambda net, y: 1 / y, "follows"),
        (lambda net, y: y.long(), "long follows"),
        (lambda net, y: torch.div(y, 2, rounding_mode="floor"), "div with rounding_mode follows"),
        (lambda net, y: F.dropout(y), "stays on in eval mode"),
        (lambda net, y: y + y.roll(1, 1), "comes from sum"),
        (lambda net, y: y if y.sum() < 1e6 else -y, "takes values out of torch"),
        (lambda net, y: y + torch.randn(4), "differs from run to run"),
        (masked, "setitem follows"),
        (masked_through_a_view, "in place"),
        (shifted_behind_the_record, "setitem in place"),
    ],
)
def test_anything_else_after_the_head_is_refused_by_name(tail, cause):
    module = ending(tail)
    assert cause in refusal(module)
    bare = load(module, weight="fc.weight")
    assert bare.chain is None and cause in " ".join(bare.origin.warnings)


def test_a_check_of_the_input_leaves_the_only_matrix_as_the_head():
    class Guarded(nn.Linear):
        def forward(self, x):
            assert x.abs().max().item() < 1e9
            return self.ending(x, super().forward(x))

    module = Guarded(3, 4)
    module.ending = lambda x, y: y.softmax(1)
    head = load(module)
    assert head.sha256 == Head(module.weight, module.bias).sha256 and head.chain is None
    assert "takes values out of torch" in head.origin.warnings[-1]
    for module.ending in (lambda x, y: -y, lambda x, y: y / 2, lambda x, y: y if y.any() else -y):
        assert "takes values out of torch" in refusal(module)


def test_a_module_that_fails_in_the_second_run_is_refused():
    runs = iter([1.0])
    module = ending(lambda net, y: y * next(runs))
    assert "fails on some inputs" in refusal(module, input_shape=(3,))


def test_hooks_count():
    module = nn.Sequential(nn.Linear(3, 6), nn.ReLU(), nn.Linear(6, 4))
    plain = load(module).sha256
    module[1].register_forward_hook(lambda *_: None)
    assert load(module).sha256 == plain
    module[2].register_forward_hook(lambda _, __, y: y + torch.tensor([3.0, 0, 0, 0]))
    module[2].register_forward_pre_hook(lambda _, inputs: inputs[0] - 1)
    head = assert_computes_alike(module, (3,))
    assert head.sha256 != plain and head.own_range.lower.max() == -1
    module.register_forward_hook(lambda _, __, y: y.square())
    assert "square" in refusal(module)


def test_a_subclass_of_linear_is_read_as_it_computes():
    class Cosine(nn.Linear):
        def forward(self, x):
            return 16 * F.normalize(x) @ F.normalize(self.weight).T

    head = assert_computes_alike(Cosine(3, 5), (3,))
    np.testing.assert_allclose(np.linalg.norm(head.weights, axis=1), 1, rtol=1e-6)


def test_several_outputs():
    def both(net, x):
        features = net.body(x).tanh()
        return {"features": features, "classes": net.fc(features).softmax(1)}

    head = load(Net(both))
    assert head.origin.weight == "fc.weight" and "left out: features" in head.origin.warnings[-1]
    module = ending(lambda net, y: (y.softmax(1), (y + net.prior).argmax(1)))
    label, probabilities = (load(module, weight=f"output[{k}]").sha256 for k in (1, 0))
    assert load(module).sha256 == label != probabilities
    assert "left out: output[0]" in load(module).origin.warnings[-1]
    assert "several heads" in refusal(ending(lambda net, y: (y.softmax(1), y.sigmoid())))


@pytest.mark.parametrize(
    "other",
    [
        lambda net, y: (y + net.prior).topk(2)[1],
        lambda net, y: y.topk(2, largest=False)[1],
        lambda net, y: y.softmax(1) * net.prior,
        lambda net, y: (y + y.roll(1, 1)).argmax(1),
    ],
)
def test_logits_do_not_stand_in_for_another_ranking(other):
    module = ending(lambda net, y: {"logits": y, "best": other(net, y)})
    assert "pass --weight logits" in refusal(module)
    module = ending(lambda net, y: {"logits": y, "best": y.softmax(1).topk(2)[1]})
    assert "left out: best" in load(module).origin.warnings[-1]


@pytest.mark.parametrize(
    "tail",
    [
        lambda net, y: y.mean(1) + net.prior,
        lambda net, y: (y.transpose(1, 2) * net.prior[:, None]).log_softmax(1),
        lambda net, y: y.permute(0, 2, 1).max(1)[1],
        lambda net, y: y.transpose(0, 1).softmax(2),
    ],
)
def test_a_head_at_several_positions(tail):
    # There are as many positions as classes.
    module, inputs = ending(tail), torch.randn(16, 4, 3)
    head, outputs = load(module, input_shape=(4, 3)), module(inputs).detach().numpy()
    features = module.body(inputs).relu().detach().numpy()
    winners = (features @ head.weights.T + head.bias).argmax(2)
    if outputs.dtype.kind == "i":
        assert np.array_equal(winners, outputs)
    elif outputs.ndim == 2:
        np.testing.assert_allclose(
            features.mean(1) @ head.weights.T + head.bias, outputs, atol=1e-5
        )
    else:
        assert np.array_equal(
            winners, outputs.argmax(1) if len(outputs) == 16 else outputs.argmax(2).T
        )


@pytest.mark.parametrize(
    "tail",
    [
        lambda net, y: y.softmax(2).mean(1),
        lambda net, y: y.mean(2),
        lambda net, y: y.transpose(1, 2).softmax(2),
        lambda net, y: y.transpose(1, 2) + net.prior,
        lambda net, y: y.transpose(1, 2)[:, 0],
        lambda net, y: y.transpose(1, 2).argmax(2),
    ],
)
def test_positions_are_not_taken_for_classes(tail):
    assert "follows the last linear layer" in refusal(ending(tail), input_shape=(4, 3))


def test_inputs_that_must_be_guessed():
    images = nn.Sequential(
        nn.Conv2d(3, 2, 3), nn.MaxPool2d(2), nn.ReLU6(), nn.Flatten(), nn.Linear(18, 4)
    )
    head = load(images)
    assert head.chain.input_shape is None and "input_shape=" in str(head.chain.layers[0])
    assert head.chain.self_test.ran and head.own_range.upper.max() == 6
    assert "fails on an input of that shape" in refusal(images, input_shape=(3, 5, 5))

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.lstm = nn.Embedding(11, 3), nn.LSTM(3, 6, batch_first=True)
            self.fc = nn.Linear(6, 4)

        def forward(self, ids):
            return self.fc(self.lstm(self.words(ids))[0])[:, -1]

    head = load(Tagger())
    assert head.origin.weight == "fc.weight" and head.chain.self_test.ran


def test_a_batch_is_not_taken_for_the_features():
    module = Net(lambda net, x: net.fc(x.mean(1)))
    module.fc = nn.Linear(8, 4)
    assert load(module).chain.self_test.ran


def test_one_output_and_a_sigmoid_is_one_label():
    module = Net(lambda net, x: net.fc(x).squeeze(-1).sigmoid())
    module.fc = nn.Linear(6, 1)
    assert assert_computes_alike(module, (6,)).multi_label


def test_a_residual_body_leaves_the_head_and_its_range():
    head = load(Net(lambda net, x: net.fc(torch.sigmoid(net.body(x) + x.repeat(1, 2)))))
    assert "sum" in map(str, head.graph.layers) and head.own_range.upper.max() == 1


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_other_precisions_and_modes(dtype):
    module = nn.Sequential(nn.Linear(3, 6), nn.ReLU(), nn.Linear(6, 4), nn.Softmax(1)).to(dtype)
    with torch.inference_mode(), torch.autocast("cpu"):
        head = load(module)
    assert head.sha256 == Head(module[2].weight, module[2].bias).sha256
    assert head.chain.self_test.ran and head.origin.dtype in str(dtype)


def test_a_module_that_cannot_be_run_is_read_by_its_names():
    layer = nn.Linear(3, 4)
    expected = Head(layer.weight, layer.bias).sha256
    for module in (nn.ModuleList([layer]), torch.jit.script(layer)):
        head = load(module)
        assert head.sha256 == expected and "could not be run" in head.origin.warnings[-1]
    layer.register_forward_hook(lambda _, __, y: -y)
    assert "hooks on 0" in refusal(nn.ModuleList([layer]))
    assert "run it once" in refusal(nn.LazyLinear(4))


def test_a_misreading_is_refused(monkeypatch):
    monkeypatch.setitem(torch_functions._ENTRYWISE, "relu", torch_functions.Clip(0.0, 0.5))
    assert "the module disagree" in refusal(ending(lambda net, y: y))


def test_a_transformers_model_warns_as_its_folder_does(tmp_path):
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(vocab_size=9, n_positions=4, n_embd=4, n_layer=1, n_head=1)
    config.auto_map = {"AutoModelForCausalLM": "mine.GPT2LMHeadModel"}
    model = GPT2LMHeadModel(config)
    model.save_pretrained(tmp_path)
    for source in (model, tmp_path):
        assert any("comes with code" in warning for warning in load(source).origin.warnings)
    unlisted = type("MineForCausalLM", (GPT2LMHeadModel,), {})(config)
    assert "none in a known place" in refusal(unlisted)
    model.lm_head.register_forward_hook(lambda _, __, y: -y)
    assert "hooks on lm_head" in load(model).origin.warnings[-1]
