"""State dicts, against the modules that they were saved from."""

import re

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

from certify.model.head import Head
from certify.sources import load
from tests.sources.folders import refusal

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
CLASSES, WIDTH = 7, 3


@pytest.fixture(params=["pt", "safetensors"])
def saved(request, tmp_path):
    """Saves a module or a state dict. Safetensors sorts the names, so order is no evidence."""
    torch.manual_seed(0)

    def save(state, **extra):
        state = state.state_dict() if isinstance(state, nn.Module) else state
        state = {
            name: tensor.detach().clone().contiguous() for name, tensor in (state | extra).items()
        }
        path = tmp_path / f"model.{request.param}"
        (torch.save if request.param == "pt" else save_file)(state, path)
        return path

    return save


def linear(features=WIDTH, classes=CLASSES):
    return nn.Linear(features, classes)


def named(**modules):
    return nn.ModuleDict(modules)


def trained(layer):
    """With every stored part changed since the weight was last computed."""
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.normal_()
    layer(torch.ones(1, WIDTH))  # spectral_norm updates its vectors
    return layer.eval()


def assert_computes(head, layer):
    z = torch.randn(20, WIDTH)
    expected = layer(z).detach().numpy()
    np.testing.assert_allclose(z.numpy() @ head.weights.T + head.bias, expected, atol=1e-5)


def suggested(message):
    return re.findall(r"(\S+) \[\d+, \d+\]", message.partition("--weight:")[2])


REPARAMETRISATIONS = {
    "old weight_norm": nn.utils.weight_norm,
    "old weight_norm by column": lambda x: nn.utils.weight_norm(x, dim=1),
    "old weight_norm of all": lambda x: nn.utils.weight_norm(x, dim=None),
    "weight_norm": parametrizations.weight_norm,
    "weight_norm by column": lambda x: parametrizations.weight_norm(x, dim=1),
    "old spectral_norm": nn.utils.spectral_norm,
    "spectral_norm": parametrizations.spectral_norm,
    "pruned": lambda x: prune.random_unstructured(x, "weight", 0.4),
    "pruned bias": lambda x: prune.random_unstructured(x, "bias", 0.4),
}


@pytest.mark.parametrize("kind", REPARAMETRISATIONS)
def test_the_applied_weight_is_read(kind, saved):
    layer = trained(REPARAMETRISATIONS[kind](linear()))
    for model in (layer, named(fc=layer)):
        head = load(saved(model))
        assert_computes(head, layer)
        assert head.origin.warnings == ()
    path = saved(named(body=linear(5, WIDTH), fc=layer))
    assert suggested(refusal(path)) == ["fc.weight", "body.weight"]
    assert load(path, weight="fc.weight").sha256 == head.sha256


@pytest.mark.parametrize("kind", ["old weight_norm", "old spectral_norm", "pruned"])
def test_a_stale_weight_is_not_used_and_a_fresh_one_keeps_its_hash(kind, saved):
    layer = REPARAMETRISATIONS[kind](linear())
    stale = layer.weight.detach().clone()
    head = load(saved(trained(layer), weight=stale), weight="weight")
    assert_computes(head, layer)
    assert "weight is also stored" in head.origin.warnings[0]
    fresh = load(saved(layer, weight=layer.weight), weight="weight")
    assert fresh.sha256 == Head(layer.weight, layer.bias).sha256


def test_a_part_of_a_weight_cannot_be_named(saved):
    path = saved(named(fc=nn.utils.weight_norm(linear())))
    assert refusal(path, weight="fc.weight_v").endswith("name fc.weight")


def test_a_mask_may_be_boolean(saved):
    weights, mask = torch.randn(CLASSES, WIDTH), torch.rand(CLASSES, WIDTH) < 0.5
    head = load(saved({"weight_orig": weights, "weight_mask": mask}))
    assert np.array_equal(head.weights, weights * mask)


def test_other_parametrisations_are_refused(saved):
    positive = parametrize.register_parametrization(linear(), "weight", nn.Softplus())
    stacked = parametrizations.spectral_norm(parametrizations.weight_norm(linear()))
    for layer in (positive, stacked, parametrizations.orthogonal(linear())):
        assert "parametrisation that is not known" in refusal(saved(named(fc=layer)))
        path = saved(named(body=linear(5, WIDTH), fc=layer))
        assert "--weight" not in refusal(path)
        assert "not known" in refusal(path, weight="fc.weight")


@pytest.mark.parametrize("part", ["weight_mask", "weight_scale", "weight_g"])
def test_a_weight_with_an_unexplained_part_is_refused(part, saved):
    path = saved(linear(), **{part: torch.ones(CLASSES, 1)})
    assert part in refusal(path, weight="weight", bias="bias")


@pytest.mark.parametrize(
    "model",
    [
        nn.Sequential(linear(), nn.BatchNorm1d(CLASSES)),
        nn.Sequential(linear(), nn.BatchNorm1d(CLASSES, affine=False)),
        nn.Sequential(linear(CLASSES), nn.BatchNorm1d(CLASSES)),
        nn.Sequential(linear(WIDTH, 4), nn.ReLU(), linear(4), nn.BatchNorm1d(CLASSES)),
        named(fc=linear(), bn=nn.BatchNorm1d(CLASSES)),
        named(best_model=named(fc=linear(), bn=nn.BatchNorm1d(CLASSES))),
        named(fc=linear(CLASSES), bn=nn.BatchNorm1d(CLASSES)),
        named(body=linear(5, WIDTH), fc=linear(), post=nn.Sequential(nn.BatchNorm1d(CLASSES))),
    ],
)
def test_batch_norm_after_the_head_is_refused_by_name(model, saved):
    path = saved(model)
    last = [name for name, layer in model.named_modules() if isinstance(layer, nn.Linear)][-1]
    for message in (refusal(path), refusal(path, weight=f"{last}.weight")):
        assert "BatchNorm" in message
        assert "--weight" not in message


def test_the_advice_on_batch_norm_gives_the_models_logits(saved):
    model = trained(nn.Sequential(linear(), nn.BatchNorm1d(CLASSES)).eval())
    assert "certify.load" in refusal(saved(model))
    assert_computes(load(model), model)
    assert_computes(load(saved(nn.utils.fuse_linear_bn_eval(*model))), model)


def test_layer_norm_after_the_head_is_refused(saved):
    assert "norm or scaling" in refusal(saved(nn.Sequential(linear(), nn.LayerNorm(CLASSES))))


@pytest.mark.parametrize("width", [WIDTH, CLASSES])
def test_batch_norm_before_the_head_is_no_obstacle(width, saved):
    model = nn.Sequential(linear(5, width), nn.BatchNorm1d(width), nn.ReLU(), linear(width))
    path = saved(model)
    assert suggested(refusal(path)) == ["3.weight"]
    head = load(path, weight="3.weight")
    assert head.sha256 == load(model[3]).sha256
    assert head.origin.warnings == ()


def test_a_last_layer_with_one_output_is_not_overlooked(saved):
    model = nn.Sequential(linear(), nn.ReLU(), linear(CLASSES, 1))
    assert refusal(saved(model)).endswith(": 2.weight [1, 7] (with --multi-label)")
    head = load(saved(model), weight="2.weight", multi_label=True)
    assert head.sha256 == load(model[2], multi_label=True).sha256


def test_a_hidden_layer_is_read_with_a_warning(saved):
    head = load(saved(nn.Sequential(linear(5, WIDTH), nn.ReLU(), linear())), weight="0.weight")
    assert "2.weight [7, 3] seems to be a layer after 0.weight" in head.origin.warnings


@pytest.mark.parametrize(
    ("weight", "adapter"),
    [
        ("fc.base_layer.weight", "fc.lora_B.default.weight"),
        ("fc.base_layer.weight", "fc.ia3_l.default"),
        ("fc.weight", "fc.lora_B"),
        ("fc.weight", "fc_lora_up.weight"),
        ("fc.linear.weight", "fc.lora.B"),
    ],
)
def test_an_adapter_on_the_head_is_refused(weight, adapter, saved):
    path = saved({weight: torch.randn(CLASSES, WIDTH), adapter: torch.randn(CLASSES, 2)})
    assert "merge it" in refusal(path)
    assert "merge it" in refusal(path, weight=weight)


def test_an_adapter_elsewhere_leaves_the_head_and_its_trained_copy_replaces_it(saved):
    original, copy = linear(), linear()
    fc = named(original_module=original, modules_to_save=named(default=copy))
    path = saved(named(fc=fc, q=named(lora_A=linear(WIDTH, 2))))
    hint = refusal(path, weight="fc.original_module.weight").split()[-1]
    assert load(path, weight=hint).sha256 == load(copy).sha256


@pytest.mark.parametrize(
    "name", ["temperature", "T", "calibrator.log_temp", "a.temp_scaler.T", "logit_scale", "fc.s"]
)
@pytest.mark.parametrize("shape", [(), (1,)])
def test_a_temperature_withholds_the_scale(name, shape, saved):
    layer = linear()
    path = saved(named(fc=layer), **{name: torch.full(shape, 1.5)})
    head = load(path)
    assert head.sha256 == load(layer).sha256
    assert name in head.origin.unknown_scale
    assert name in head.origin.warnings[0]
    assert load(path, logit_scale=1 / 1.5).origin.unknown_scale is None


@pytest.mark.parametrize("name", ["log_prior", "logit_adjustment", "temperature", "fc.gamma2"])
@pytest.mark.parametrize("has_bias", [True, False])
def test_a_prior_needs_a_decision(name, has_bias, saved):
    layer = nn.Linear(WIDTH, CLASSES, bias=has_bias)
    path = saved(named(fc=layer), **{name: torch.randn(CLASSES)})
    assert f"{name} [7]" in refusal(path)
    head = load(path, bias=refusal(path).split()[-1])
    assert head.sha256 == load(layer).sha256
    assert name in head.origin.warnings[0]


def test_any_other_part_of_the_heads_own_layer_needs_a_decision(saved):
    assert "fc.gate [3]" in refusal(saved(named(fc=linear()), **{"fc.gate": torch.ones(WIDTH)}))


def test_a_calibrating_layer_is_suggested_in_place_of_its_input(saved):
    path = saved(named(fc=linear(), calibration=linear(CLASSES)))
    assert suggested(refusal(path)) == ["calibration.weight"]


def test_a_copy_of_the_bias_is_no_prior(saved):
    layer = linear()
    model = named(predictions=named(decoder=layer))
    assert load(saved(model, **{"predictions.bias": layer.bias})).origin.warnings == ()
    assert "predictions.bias [7]" in refusal(saved(model, **{"predictions.bias": -layer.bias}))


def test_plain_numbers_in_a_training_checkpoint(tmp_path):
    path, state = tmp_path / "last.pt", linear().state_dict()
    torch.save({"model": state, "epoch": 3, "best_acc": torch.tensor(0.9), "lr": 0.1}, path)
    assert (load(path).origin.warnings, load(path).origin.unknown_scale) == ((), None)
    torch.save({"model": state, "temperature": 1.5}, path)
    assert "temperature" in load(path).origin.unknown_scale
    torch.save({"model": state, "class_prior": [1 / CLASSES] * CLASSES}, path)
    assert "class_prior [7]" in refusal(path)


def test_anything_else_that_fits_is_named_in_a_warning(saved):
    head = load(saved(named(fc=linear()), counts=torch.ones(CLASSES), k=torch.tensor(2.0)))
    assert sorted(warning.split()[0] for warning in head.origin.warnings) == ["counts", "k"]


def test_one_of_two_distilled_heads_is_not_suggested(saved):
    message = refusal(saved(named(head=linear(), head_dist=linear())))
    assert "averages the logits" in message
    assert "--weight" not in message


def test_every_suggestion_can_be_followed(saved):
    others = {
        "codes": torch.ones(CLASSES, WIDTH, dtype=torch.int8),
        "table": torch.randn(4, WIDTH),
        "position_embeddings.weight": torch.randn(8, WIDTH),
        "sizes": torch.randn(4),
        "dense.kernel": torch.randn(WIDTH, 9),
        "dense.bias": torch.randn(9),
    }
    path = saved(named(fc=linear()), **others)
    assert set(re.split(r", (?=[a-z])", refusal(path).partition("--weight: ")[2])) == {
        "fc.weight [7, 3]",
        "table [4, 3] (with --bias)",
        "dense.kernel [3, 9] (with --transpose)",
    }
    assert load(path, weight="dense.kernel", transpose=True).shape == (9, WIDTH)
    assert load(path, weight="fc.weight").shape == (CLASSES, WIDTH)
    assert load(path, weight="table", bias="none").shape == (4, WIDTH)


def test_a_pointwise_convolution_could_be_the_head():
    state = {"fc.weight": torch.ones(4, 6), "out.weight": torch.ones(3, 4, 1, 1)}
    assert "could be a layer after fc.weight" in load(state).origin.warnings[0]


@pytest.mark.parametrize(
    ("head", "beside", "words"),
    [
        ("tags", {"transitions": torch.ones(CLASSES, CLASSES)}, "CRF"),
        ("tags", {"crf.trans_matrix": torch.ones(CLASSES + 2, CLASSES + 2)}, "CRF"),
        ("fc", {"fc.sigma": torch.ones(1)}, "cosine head"),
        ("arcface", {}, "cosine head"),
        ("critic.2", {}, "chooses no action"),
        ("fc", {"transformer.mix": torch.ones(CLASSES, CLASSES)}, None),
    ],
)
def test_signs_that_the_highest_score_is_not_the_decision(saved, head, beside, words):
    path = saved({f"{head}.weight": linear().weight}, **beside)
    warnings = load(path, weight=f"{head}.weight").origin.warnings
    assert [words in warning for warning in warnings] == ([True] if words else [])


def test_a_critic_is_never_suggested(saved):
    said = refusal(saved(named(body=linear(2, WIDTH), action=linear(), value=linear(classes=1))))
    assert "action.weight" in said and "value" not in said.partition("--weight")[2]
