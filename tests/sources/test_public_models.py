"""Public models load with no flags, and give the head that they really use."""

import pytest
import torch
import transformers

from certify.audit.probe import probe
from certify.kernel.errors import InputError
from tests.sources.hub import load_or_skip

pytestmark = pytest.mark.models

# Name: the shape, the kind of range, and one class with its label.
MODELS = {
    "EleutherAI/pythia-14m": ((50304, 128), "layernorm", 50277, "<padding 50277>"),
    "openai-community/gpt2": ((50257, 768), "layernorm", 262, " the"),
    "openai/whisper-tiny": ((51865, 384), "layernorm", 181, "<0xF9>"),
    "distilbert/distilgpt2": ((50257, 768), "layernorm", 198, "\n"),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ((49152, 576), "rmsnorm", 2, "<|im_end|>"),
    "google-bert/bert-base-cased": ((28996, 768), "layernorm", 103, "[MASK]"),
    "FacebookAI/roberta-base": ((50265, 768), "layernorm", 50264, "<mask>"),
    "google-t5/t5-small": ((32128, 512), "rmsnorm", 8, " the"),
    "google/flan-t5-small": ((32128, 512), "rmsnorm", 32100, "<padding 32100>"),
    "facebook/wav2vec2-base-960h": ((32, 768), "layernorm", 5, "E"),
    "microsoft/resnet-50": ((1000, 2048), "box", 0, "tench, Tinca tinca"),
    "google/vit-base-patch16-224": ((1000, 768), "layernorm", 0, "tench, Tinca tinca"),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": ((2, 768), "box", 1, "POSITIVE"),
}


def features_and_logits(name, head):
    revision = head.origin.revision
    architecture = transformers.AutoConfig.from_pretrained(name, revision=revision).architectures[0]
    model = getattr(transformers, architecture).from_pretrained(name, revision=revision).eval()
    torch.manual_seed(0)
    tokens = torch.randint(1000, 5000, (1, 12))
    shapes = {"input_values": (1, 4000), "input_features": (1, 80, 3000)}
    shape = (shapes | {"pixel_values": (1, 3, 224, 224)}).get(model.main_input_name)
    inputs = {model.main_input_name: tokens if shape is None else torch.randn(shape)}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = tokens
    seen = []
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_hook(lambda _, given, __: seen.append(given[0]))
    with torch.no_grad():
        logits = model(**inputs).logits.float()
    features = seen[-1].float()
    if getattr(model.config, "scale_decoder_outputs", False):  # T5 scales before its head
        features = features * model.config.d_model**0.5
    return [x.reshape(-1, x.shape[-1]).numpy() for x in (features, logits)]


@pytest.mark.parametrize("name", MODELS)
def test_head_reproduces_the_models_logits(name):
    shape, kind, k, label = MODELS[name]
    head = load_or_skip(name)
    assert (head.shape, head.own_range.kind, head.labels[k]) == (shape, kind, label)
    result = probe(head, *features_and_logits(name, head))
    assert (result.mismatched, result.outside) == ([], [])


def test_timm_resnet():
    head = load_or_skip("timm/resnet18.a1_in1k")
    assert (head.origin.weight, head.origin.bias) == ("fc.weight", "fc.bias")
    assert (head.shape, str(head.own_range)) == ((1000, 512), "box from 0 to inf")


def test_onnx_encoder_without_a_head_is_refused():
    with pytest.raises(InputError, match=r"has no head.*last_hidden_state holds features"):
        load_or_skip("Xenova/all-MiniLM-L6-v2")
