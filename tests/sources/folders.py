"""Model folders written by hand, and refusals."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from certify.kernel.errors import InputError
from certify.sources import load

ROWS, WIDTH = 6, 4
_random = np.random.default_rng(0)
EMBEDDINGS, HEAD = _random.normal(size=(2, ROWS, WIDTH)).astype(np.float32)
GAIN = _random.normal(size=WIDTH).astype(np.float32)


def llama(folder, tensors=(), **config):
    """A Llama with embeddings and a norm, plus `tensors`. A tensor set to None is left out."""
    folder.mkdir(exist_ok=True)
    stored = {"model.embed_tokens.weight": EMBEDDINGS, "model.norm.weight": GAIN} | dict(tensors)
    save_file({k: v for k, v in stored.items() if v is not None}, folder / "model.safetensors")
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama"} | config
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def refusal(source, **options):
    """The one line with which `source` is refused."""
    with pytest.raises(InputError) as caught:
        load(source, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)
