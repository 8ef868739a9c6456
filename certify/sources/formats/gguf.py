"""GGUF files, whose quantised heads the gguf package decodes."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from certify.kernel.domains import LayerNormRange, RMSNormRange
from certify.kernel.errors import InputError
from certify.sources.choices import Choices
from certify.sources.guards import extra, parsing
from certify.sources.models.tokens import from_byte_level, from_sentencepiece, label_rows
from certify.sources.picking import pick
from certify.sources.reading import Reading
from certify.sources.tensors import Tensor, Tensors, candidates

_HEAD, _EMBEDDINGS = "output.weight", "token_embd.weight"
# Conversion has already added the 1 to Gemma's gains.
_NORMS = {
    **dict.fromkeys(["llama", "qwen2", "qwen2moe", "qwen3", "qwen3moe", "phi3"], RMSNormRange),
    **dict.fromkeys(["gemma", "gemma2", "gemma3", "granite"], RMSNormRange),
    **dict.fromkeys(["gpt2", "gptneox", "phi2", "command-r", "cohere2"], LayerNormRange),
}
_NEVER_TIED = ("gptneox", "phi2")


def read_head(path: Path, choices: Choices) -> Reading:
    gguf = extra("gguf")
    with parsing(path, "GGUF"):
        reader = gguf.GGUFReader(path)
        tensors = {stored.name: _tensor(gguf, stored, path) for stored in reader.tensors}
        architecture = _setting(reader, "general.architecture")
        if reader.byte_order != "I":
            raise InputError(f"{path} is in the other byte order: convert it first")
        if _setting(reader, "general.type") == "adapter":
            raise InputError(f"{path} is a LoRA adapter: merge it into its base model first")
        if _setting(reader, "split.count", 1) > 1:
            raise InputError(f"{path} is one part of a model: join them with llama-gguf-split")

        name = _head_name(reader, architecture, tensors)
        if choices.weight is not None and (name is None or choices.overrule(name)):
            return pick(tensors, choices, str(path))
        if name is None:
            raise InputError(
                f"{path} ({architecture}) has no head, or none in a known place; "
                f"{candidates(tensors)}"
            )
        choices.overrule(name)
        reading = Reading.of(tensors[name], tensors, f"the head of a {architecture} model")
        reading.tied = name == _EMBEDDINGS
        if "output.bias" in tensors:
            reading.set_bias(tensors["output.bias"])
        if reading.dtype not in ("F64", "F32", "F16", "BF16"):
            reading.warnings.append(
                f"the head is quantised as {reading.dtype}: verdicts are about its decoded "
                "weights, not those of the original model"
            )
        _read_range(reader, architecture, reading)
        if choices.labels is None:
            label_rows(reading, _tokens(gguf, reader))
    return reading


def _setting(reader: Any, key: str, default: Any = None) -> Any:
    field = reader.get_field(key)
    return default if field is None else field.contents()


def _tensor(gguf: Any, stored: Any, path: Path) -> Tensor:
    kind = stored.tensor_type

    def read(rows: slice = slice(None)) -> NDArray[Any]:
        if kind.name == "F64":
            return np.array(stored.data[rows])
        try:
            return np.array(gguf.dequantize(stored.data[rows], kind))
        except NotImplementedError as error:
            raise InputError(
                f"{stored.name} in {path} is stored as {kind.name}, which cannot be decoded"
            ) from error

    shape = tuple(map(int, reversed(stored.shape)))
    return Tensor(stored.name, shape, kind.name, read, None if kind.name == "F64" else read, True)


def _head_name(reader: Any, architecture: str, tensors: Tensors) -> str | None:
    # Embedding models and rerankers share the architectures of language models.
    if _setting(reader, f"{architecture}.pooling_type", 0) or "cls.output.weight" in tensors:
        return None
    if _HEAD in tensors:
        return _HEAD
    may_be_tied = architecture in _NORMS and architecture not in _NEVER_TIED
    return _EMBEDDINGS if may_be_tied and _EMBEDDINGS in tensors else None


def _read_range(reader: Any, architecture: str, reading: Reading) -> None:
    gain, shift = (reading.tensors.get(f"output_norm.{part}") for part in ("weight", "bias"))
    if architecture in _NORMS and gain is not None:
        reading.own_range = _NORMS[architecture](gain.vector(), shift.vector() if shift else None)
        reading.range_note = gain.name + (f" and {shift.name}" if shift else "")
    else:
        reading.range_note = f"the last norm of this {architecture} model is not known"
    reading.soft_cap = _setting(reader, f"{architecture}.final_logit_softcapping") or None
    # One key holds Cohere's factor and Granite's divisor.
    factor = _setting(reader, f"{architecture}.logit_scale")
    if factor and architecture in _NORMS:
        reading.scale = 1 / factor if architecture == "granite" else factor
    elif factor:
        reading.warnings.append(f"the file's logit scale {factor:g} is not used: see --logit-scale")


def _tokens(gguf: Any, reader: Any) -> dict[int, str]:
    tokens = _setting(reader, "tokenizer.ggml.tokens", [])
    kinds = _setting(reader, "tokenizer.ggml.token_type") or [gguf.TokenType.NORMAL] * len(tokens)
    is_byte_level = _setting(reader, "tokenizer.ggml.model") == "gpt2"
    decode = from_byte_level if is_byte_level else from_sentencepiece
    # Conversion makes up a token such as [PAD32000] for each padding row.
    return {
        k: decode(token) if kind == gguf.TokenType.NORMAL else token
        for k, (token, kind) in enumerate(zip(tokens, kinds, strict=True))
        if token != f"[PAD{k}]"
    }
