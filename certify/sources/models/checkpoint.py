"""Reads a model's folder: its weights, its config and the names of its classes."""

from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Any

from certify.kernel.errors import InputError, require
from certify.model.language import Pretrained, Tokens
from certify.sources.choices import Choices
from certify.sources.files import BY_SUFFIX, TABLE, format_of, open_tensors, read_file, read_tensors
from certify.sources.formats.gguf_files import is_later_part
from certify.sources.guards import Unavailable, listed
from certify.sources.models.config import Config
from certify.sources.models.folder import Folder, inside
from certify.sources.models.locating import read_model
from certify.sources.models.tokens import label_tokens
from certify.sources.reading import Reading
from certify.sources.tensors import Tensors, sharded

# In the order in which transformers looks for them.
MAIN_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_MAIN_EXPORTS = ("model.onnx", "onnx/model.onnx")


def is_main_weights(file: str, beside: Callable[[], Folder]) -> bool:
    """Whether a config in the folder that `beside` gives would describe this file."""
    if file in MAIN_WEIGHTS or file in _MAIN_EXPORTS or file.endswith(".index.json"):
        return True
    if not file.endswith(".safetensors"):
        return False
    try:
        return file == _chosen_weights(Config(beside().json("config.json")))
    except Unavailable:
        raise
    except InputError:
        return False  # The config.json beside an ordinary file may belong to anything.


def _chosen_weights(config: Config) -> str | None:
    file = config.values.get("transformers_weights")
    return None if file is None else inside(file, "transformers_weights in config.json")


def read_folder(folder: Folder, choices: Choices, file: str | None = None) -> Reading:
    """The head in `file`, or else in the folder's main weights."""
    is_main = file is None or is_main_weights(file, lambda: folder)
    config = Config(folder.json("config.json") if is_main else {})
    chosen = _chosen_weights(config)
    file = file or _find_weights(folder, chosen)
    described = config.architecture or config.get("model_type")
    if not file.endswith(".index.json") and not (described and _holds_tensors(folder, file)):
        beside = PurePosixPath(file).parent
        reading = read_file(folder.fetch(file), choices, lambda f: folder.fetch(str(beside / f)))
    else:
        choices.forbid("header", "label_column", source=folder.name)
        tensors = open_weights(folder, file)
        if described:
            reading = read_model(config, tensors, choices, folder.name)
            reading.pretrained = Pretrained(str(described), folder.place, folder.place)
        else:
            reading = read_tensors(tensors, choices, folder.name)
    if chosen not in (None, file) and not file.endswith(".onnx"):
        reading.warnings.append(f"transformers loads {chosen} instead, as the config says")
    if described and "adapter_config.json" in folder.files:
        reading.warnings.append("the folder also holds an adapter, which is not applied")
    if described and reading.labels is None:
        wanted = choices.labels is None and choices.tokenizer is None
        generation = generation_settings(folder, reading)
        describe_classes(reading, config, folder if wanted else None, generation)
    return reading


def _holds_tensors(folder: Folder, file: str) -> bool:
    return format_of(folder.fetch(file)).module in ("safetensors", "pytorch")


def _find_weights(folder: Folder, chosen: str | None) -> str:
    if chosen is not None:
        return chosen
    for file in (*MAIN_WEIGHTS, *_MAIN_EXPORTS):
        if file in folder.files:
            return file
    files = sorted(
        file
        for file in folder.files
        if BY_SUFFIX.get(PurePosixPath(file).suffix, TABLE) is not TABLE
        and file != "training_args.bin"
        and not is_later_part(file)
    )
    require(files, f"{folder.name} holds no weights in a format that can be read")
    if len(files) > 1:
        raise InputError(f"{folder.name} holds several weight files; name one: {listed(files)}")
    if "-of-0" in files[0] and not files[0].endswith(".gguf"):
        raise InputError(f"{folder.name} holds the shard {files[0]}, but not its index")
    return files[0]


def open_weights(folder: Folder, file: str) -> Tensors:
    if not file.endswith(".index.json"):
        return open_tensors(folder.fetch(file))
    index = folder.json(file).get("weight_map")
    if not isinstance(index, dict):
        raise InputError(f"{file} of {folder.name} has no weight_map")
    shards = {name: inside(shard, file) for name, shard in index.items()}
    return sharded(shards, lambda shard: open_tensors(folder.fetch(shard)), folder.is_here)


def generation_settings(folder: Folder, reading: Reading) -> dict[str, Any]:
    try:
        return folder.json("generation_config.json")
    except InputError as error:
        reading.warnings.append(f"suppressed tokens are not known: {error}")
        return {}


def describe_classes(
    reading: Reading, config: Config, folder: Folder | None, generation: Mapping[str, Any]
) -> None:
    """Name the rows after the config's classes or, from `folder`, the tokenizer's tokens."""
    rows = len(reading.weights)
    is_vocabulary = config.counts_tokens(rows) or reading.tied is not None
    if len(config.class_names) == rows and not is_vocabulary:
        reading.labels = config.class_names
    if not is_vocabulary:
        return
    if config.vocabulary_size is not None and not config.counts_tokens(rows):
        reading.warnings.append(f"the config has {config.vocabulary_size} tokens for {rows} rows")

    def token_list(key: str) -> list[Any]:
        value = generation.get(key, config.get(key))
        return value if isinstance(value, list) else []

    def valid(tokens: list[Any]) -> tuple[int, ...]:
        return tuple(sorted({k for k in tokens if isinstance(k, int) and 0 <= k < rows}))

    words = [word for word in token_list("bad_words_ids") if isinstance(word, list)]
    reading.suppressed = valid(token_list("suppress_tokens") + [w[0] for w in words if len(w) == 1])
    reading.suppressed_first = valid(token_list("begin_suppress_tokens"))
    ends = generation.get("eos_token_id", config.get("eos_token_id"))
    reading.tokens = Tokens({"eos": valid(ends if isinstance(ends, list) else [ends])})
    if folder is not None:
        try:
            label_tokens(reading, folder)
        except InputError as error:
            reading.warnings.append(f"the classes have no labels: {error}")
