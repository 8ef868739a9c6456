"""The head of a GGUF model, as llama.cpp applies it."""

from collections.abc import Callable
from pathlib import Path

from certify.kernel.errors import InputError
from certify.kernel.floats import positive_number, widen
from certify.model.language import Tokens
from certify.sources.choices import Choices
from certify.sources.formats.gguf_architectures import ARCHITECTURES
from certify.sources.formats.gguf_files import Contents, open_model
from certify.sources.guards import extra, listed, parsing
from certify.sources.models.tokens import from_byte_level, from_sentencepiece, label_rows
from certify.sources.picking import pick
from certify.sources.reading import Reading
from certify.sources.tensors import candidates

_HEAD, _EMBEDDINGS = "output.weight", "token_embd.weight"
_BIAS, _FACTOR = "output.bias", "output.scale"
# It only sets how the features are rounded.
_INPUT_SCALE = "output.input_scale"


def read_head(path: Path, choices: Choices, fetch: Callable[[str], Path]) -> Reading:
    with parsing(path, "GGUF"):
        model = open_model(path, fetch)
        tensors, architecture = model.tensors, model.setting("general.architecture")
        if model.setting("general.type") == "adapter":
            raise InputError(f"{path} is a LoRA adapter: merge it into its base model first")
        name = _head_name(model, architecture)
        if choices.weight is not None and (name is None or choices.overrule(name)):
            reading = pick(tensors, choices, str(path))
            reading.unknown_scale = f"{choices.weight} is not known to be this model's head"
            return reading
        if name is None:
            raise InputError(
                f"{path} ({architecture}) has no head, or none in a known place; "
                f"{candidates(tensors)}"
            )
        choices.overrule(name)
        if architecture == "chameleon" and choices.weight is None:
            raise InputError(
                f"{path} is a chameleon model, whose image tokens llama.cpp masks after the head; "
                f"to ask about the others, pass --weight {name} --exclude 4-8195"
            )
        _refuse_strangers(model, name, path)
        reading = Reading.of(tensors[name], tensors, f"the head of a {architecture} model")
        reading.tied = name == _EMBEDDINGS
        if _BIAS in tensors:
            reading.set_bias(tensors[_BIAS])
        if reading.dtype not in ("F64", "F32", "F16", "BF16"):
            reading.warnings.append(
                f"the head is quantised as {reading.dtype}: verdicts are about its decoded "
                "weights, not those of the original model"
            )
        _read_range(model, architecture, reading)
        _read_scale_and_cap(model, architecture, reading)
        if _FACTOR in tensors:
            _apply_factor(reading, choices, path)
        suppressed = model.setting("tokenizer.ggml.suppress_tokens", [])
        reading.suppressed = tuple(sorted({k for k in suppressed if 0 <= k < len(reading.weights)}))
        if choices.labels is None:
            reading.tokens = _groups(model)
            label_rows(reading, _tokens(model))
    return reading


def _head_name(model: Contents, architecture: str) -> str | None:
    # Embedding models and rerankers share the architectures of language models.
    if model.setting(f"{architecture}.pooling_type", 0) or "cls.output.weight" in model.tensors:
        return None
    if _HEAD in model.tensors:
        return _HEAD
    may_be_tied = architecture in ARCHITECTURES and ARCHITECTURES[architecture].may_be_tied
    return _EMBEDDINGS if may_be_tied and _EMBEDDINGS in model.tensors else None


def _refuse_strangers(model: Contents, head: str, path: Path) -> None:
    # llama.cpp will not load a tied head that has a scale.
    known = (_HEAD, _BIAS, _FACTOR, _INPUT_SCALE) if head == _HEAD else (_BIAS,)
    strangers = [name for name in model.tensors if name.startswith("output.") and name not in known]
    if strangers:
        raise InputError(
            f"{path} has {listed(strangers)} beside its head {head}, and what that does to the "
            "logits is not known"
        )


def _read_range(model: Contents, architecture: str, reading: Reading) -> None:
    gain, shift = (model.tensors.get(f"output_norm.{part}") for part in ("weight", "bias"))
    if model.setting("prism.hadamard.version") is not None:
        reading.range_note = "a Hadamard transform may lie between the last norm and the head"
    elif architecture in ARCHITECTURES and gain is not None:
        norm = ARCHITECTURES[architecture].norm
        reading.own_range = norm(gain.vector(), shift.vector() if shift else None)
        reading.range_note = gain.name + (f" and {shift.name}" if shift else "")
    else:
        reading.range_note = f"the last norm of this {architecture} model is not known"


def _read_scale_and_cap(model: Contents, architecture: str, reading: Reading) -> None:
    scale_key, cap_key = f"{architecture}.logit_scale", f"{architecture}.final_logit_softcapping"
    number, known = model.setting(scale_key), ARCHITECTURES.get(architecture)
    reading.soft_cap = model.setting(cap_key, known and known.default_cap) or None
    if known is None:
        reading.unknown_scale = f"it is not known whether a {architecture} model scales its logits"
    elif reading.soft_cap and not known.capped:
        reading.soft_cap = None
        reading.unknown_scale = f"llama.cpp does not apply the file's {cap_key}"
    elif known.scale and number:
        reading.scale = number if known.scale == "multiply" else 1 / number
    elif known.scale:
        reading.unknown_scale = f"the file has no {scale_key}"
    elif number not in (None, 0, 1):
        reading.unknown_scale = f"llama.cpp does not apply the file's {scale_key} of {number:g}"


def _apply_factor(reading: Reading, choices: Choices, path: Path) -> None:
    """The stored weights times this factor are the model's. It does not multiply the bias."""
    factor = positive_number(reading.tensors[_FACTOR].vector(), f"{_FACTOR} in {path}")
    if reading.bias is None and choices.bias is None:
        reading.scale *= factor
        if reading.unknown_scale:
            reading.unknown_scale += f" (multiply its scale by the file's {_FACTOR}, {factor!r})"
        if choices.logit_scale is not None:
            reading.warnings.append(
                f"--logit-scale replaces the file's {_FACTOR} of {factor!r} too"
            )
    else:
        # Exact, as a product of two float32.
        reading.weights = widen(reading.weights)
        reading.weights *= factor
        reading.why = f"{reading.why}, times {_FACTOR}"


def _groups(model: Contents) -> Tokens:
    """The file does not say which tokens were added."""
    control, kinds = extra("gguf").TokenType.CONTROL, model.setting("tokenizer.ggml.token_type", [])
    ends = {model.setting(f"tokenizer.ggml.{end}_token_id") for end in ("eos", "eot", "eom")}
    special = tuple(k for k, kind in enumerate(kinds) if kind == control)
    return Tokens({"special": special, "eos": tuple(sorted(ends - {None}))})


def _tokens(model: Contents) -> dict[int, str]:
    normal = extra("gguf").TokenType.NORMAL
    tokens = model.setting("tokenizer.ggml.tokens", [])
    kinds = model.setting("tokenizer.ggml.token_type") or [normal] * len(tokens)
    is_byte_level = model.setting("tokenizer.ggml.model") == "gpt2"
    decode = from_byte_level if is_byte_level else from_sentencepiece
    # Conversion makes up a token such as [PAD32000] for each padding row.
    return {
        k: decode(token) if kind == normal else token
        for k, (token, kind) in enumerate(zip(tokens, kinds, strict=True))
        if token != f"[PAD{k}]"
    }
