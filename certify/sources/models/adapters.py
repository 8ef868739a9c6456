"""Reads a PEFT adapter's folder as its base model with the adapter merged in."""

import os

from certify.kernel.errors import InputError, require
from certify.model.language import Pretrained
from certify.sources.choices import Choices
from certify.sources.files import read_tensors
from certify.sources.guards import Unavailable
from certify.sources.models.checkpoint import (
    MAIN_WEIGHTS,
    describe_classes,
    generation_settings,
    open_weights,
)
from certify.sources.models.config import Config
from certify.sources.models.folder import Folder
from certify.sources.models.hub import open_folder
from certify.sources.models.locating import read_model
from certify.sources.models.merging import Adapter
from certify.sources.models.recognising import recognise
from certify.sources.models.tokens import has_tokenizer
from certify.sources.reading import Reading
from certify.sources.state.reading import as_applied
from certify.sources.tensors import overlaid

SETTINGS = "adapter_config.json"
WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
# For these tasks, peft puts a new classifier on the base model.
_CLASSIFIERS = {"SEQ_CLS": "ForSequenceClassification", "TOKEN_CLS": "ForTokenClassification"}


def read_adapter(folder: Folder, choices: Choices) -> Reading:
    file = next((name for name in WEIGHTS if name in folder.files), None)
    if file is None:
        raise InputError(
            f"{folder.name} is an adapter without {WEIGHTS[0]}: save it with peft, or merge it"
        )
    adapter = Adapter(folder.name, folder.json(SETTINGS), open_weights(folder, file))
    try:
        base = _base_of(folder, adapter, choices)
    except Unavailable as error:
        return _read_alone(adapter, choices, error)
    choices.forbid("weight", "transpose", "header", "label_column", source="an adapter")
    return _read_merged(folder, adapter, base, choices)


def _base_of(folder: Folder, adapter: Adapter, choices: Choices) -> Folder:
    if choices.base is not None:
        try:
            return open_folder(os.fspath(choices.base))
        except Unavailable as error:
            raise InputError(f"--base: {error}") from error
    if "config.json" in folder.files and folder.files.intersection(MAIN_WEIGHTS):
        return folder
    name, revision = map(adapter.settings.get, ("base_model_name_or_path", "revision"))
    if not (name and isinstance(name, str)):
        raise Unavailable("it names no base model")
    return open_folder(name, revision if isinstance(revision, str) else None)


def _read_alone(adapter: Adapter, choices: Choices, missing: Unavailable) -> Reading:
    """Without its base model, an adapter can still hold the whole head."""
    saved = adapter.saved_heads()
    if not saved:
        raise InputError(
            f"the adapter {adapter.source} needs its base model ({missing}): name that with --base"
        )
    reading = read_tensors(saved, choices, adapter.source)
    reading.range_note = "the adapter's base model was not read"
    if adapter.settings.get("task_type") not in _CLASSIFIERS:
        reading.unknown_scale = reading.range_note
    reading.warnings.append(
        f"only the head that the adapter holds is read ({missing}): name its base model with "
        "--base for its range and labels"
    )
    return reading


def _read_merged(folder: Folder, adapter: Adapter, base: Folder, choices: Choices) -> Reading:
    file = next((name for name in MAIN_WEIGHTS if name in base.files), None)
    if file is None:
        raise InputError(f"the adapter's base model {base.name} holds no {MAIN_WEIGHTS[0]}")
    config = _as_adapted(Config(base.json("config.json")), adapter)
    quantisation = config.get("quantization_config") or config.get("quantization")
    stored = as_applied(open_weights(base, file), quantisation)
    family = recognise(config, overlaid(stored, adapter.replaced))
    if family is None:
        raise InputError(
            f"the head of {base.name} ({config.architecture}) is in no known place: merge the "
            "adapter with peft, and name the merged head with --weight"
        )
    tied = bool(family.embeddings and config.get("tie_word_embeddings", family.tied))
    changed = adapter.changes(stored, family, tied=tied)
    values = {**config.values, "quantization_config": None, "quantization": None}
    if head := family.stored(family.head, changed, ".weight"):
        values["tie_word_embeddings"] = False
        if not config.is_classifier:
            values["vocab_size"] = changed[head].shape[0]
    reading = read_model(Config(values), overlaid(stored, changed), choices, folder.name)
    reading.why = f"{reading.why}, from {base.name} with the adapter merged in"
    reading.warnings += adapter.warnings
    reading.base = base
    if stray := adapter.stray_norm(stored, family, reading.range_note or ""):
        reading.own_range, reading.former_ranges = None, ()
        reading.range_note = f"the adapter replaces {stray}, which its base stores otherwise"
    words = folder if has_tokenizer(folder) else base
    describing = folder if "generation_config.json" in folder.files else base
    named = words if choices.labels is None and choices.tokenizer is None else None
    describe_classes(reading, Config(values), named, generation_settings(describing, reading))
    reading.pretrained = Pretrained(str(config.architecture), base.place, words.place, folder.place)
    return reading


def _as_adapted(config: Config, adapter: Adapter) -> Config:
    """The base model's config, for the task that the adapter is for."""
    task = _CLASSIFIERS.get(str(adapter.settings.get("task_type")))
    if task is None:
        return config
    heads = [x for x in adapter.saved_heads().values() if len(x.shape) == 2]
    if not heads:
        trained = (config.architecture or "").endswith(task)
        require(trained, f"neither the adapter {adapter.source} nor its base holds a classifier")
        return config
    rows = min(head.shape[0] for head in heads)
    # The base's names are those of another classifier, which this one has replaced.
    changes = {"architectures": [f"{config.get('model_type')}{task}"], "id2label": None}
    keeps_names = (config.architecture or "").endswith(task) and len(config.class_names) == rows
    return config if keeps_names else Config({**config.values, **changes, "num_labels": rows})
