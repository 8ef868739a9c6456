"""Opens a Keras file, and gives each layer of its config the variables that were saved for it."""

import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from certify.kernel.errors import InputError
from certify.sources.guards import extra, first_bytes
from certify.sources.tensors import Tensor

Config = dict[str, Any]
_KERAS_PACKAGES = ("keras", "tf_keras", "tensorflow")
_MODELS = ("Sequential", "Functional", "Model")


@dataclass
class Saved:
    """A layer or a model, as the file describes it."""

    kind: str
    name: str
    config: Config
    # Each call of this layer in a functional model, with its arguments.
    calls: list[Any]
    # Its code is Keras's own, so `kind` and `config` say what it computes.
    built_in: bool
    # A model's layers, or the one that TimeDistributed wraps.
    layers: list["Saved"]
    # The shape of a sample that the layer was built for, where the file says it.
    built_for: tuple[int | None, ...] | None = None
    # Shared by the copies of one layer in several nested models.
    identity: int | None = None
    # What a whole model was compiled with, as text.
    loss: str = ""
    # In the order in which the layer makes them.
    variables: list[Tensor] = field(default_factory=list)

    @property
    def is_model(self) -> bool:
        return self.built_in and self.kind in _MODELS

    @property
    def operation(self) -> str:
        """Keras 2 has one class for all of TensorFlow's functions."""
        return self.config["function"] if self.kind == "TFOpLambda" else self.kind

    @property
    def family(self) -> str:
        """Such as "conv" or "leakyrelu": one spelling for layers and functions of any rank."""
        return re.sub(r".*\.|_|[123]D$", "", self.operation).lower()

    @property
    def is_function(self) -> bool:
        """Such as `x + 1` or `keras.ops.argmax(x)`. Every real layer is trainable or not."""
        return self.kind == "TFOpLambda" or not ("trainable" in self.config or self.is_model)

    @property
    def input_sizes(self) -> tuple[int | None, ...] | None:
        keys = ("batch_shape", "batch_input_shape", "build_input_shape")
        return _sample_sizes(next(filter(None, map(self.config.get, keys)), None))

    @property
    def policy(self) -> str:
        """Such as "float32", "mixed_float16" or "int8_from_float32"."""
        match self.config.get("dtype"):
            case {"config": {"mode": mode, "source_name": source}}:
                return f"{mode}_from_{source}"
            case {"config": {"name": name}} | name:
                return str(name)

    def descendants(self) -> Iterator["Saved"]:
        yield self
        for layer in self.layers:
            yield from layer.descendants()


@contextmanager
def open_model(path: Path) -> Iterator[tuple[Saved | None, int, dict[str, Tensor]]]:
    """The model if the file describes one, the major version of Keras, and every array.

    The arrays can be read while inside.
    """
    h5py = extra("keras", "h5py")
    if path.is_dir() or first_bytes(path).startswith(b"PK"):
        # Keras saves the same files in an archive or in a folder.
        folder = path if path.is_dir() else zipfile.Path(io.BytesIO(path.read_bytes()))
        model = describe(_parse((folder / "config.json").read_bytes()))
        version = int(json.loads((folder / "metadata.json").read_bytes())["keras_version"][0])
        with h5py.File(io.BytesIO((folder / "model.weights.h5").read_bytes()), "r") as file:
            tensors = _arrays(file, h5py)
            _attach_by_position(model, "", tensors, {}, counts_shared=version >= 3)
            yield model, version, tensors
        return
    with h5py.File(path, "r") as file:
        tensors, config = _arrays(file, h5py), file.attrs.get("model_config")
        compiled = {"compile_config": _parse(file.attrs.get("training_config", "{}"))}
        whole = None if config is None else describe(_parse(config) | compiled)
        for layer in whole.layers if whole else ():
            group = f"model_weights/{layer.name}"
            is_stored = any(name.startswith(f"{group}/") for name in tensors)
            names = _weight_names(file[group].attrs) if is_stored else []
            _attach_by_name(layer, {name: tensors[f"{group}/{name}"] for name in names})
        yield whole, int(np.asarray(file.attrs.get("keras_version", "2"), "U1")), tensors


def describe(entry: Config) -> Saved:
    kind, config = entry["class_name"], entry["config"]
    if isinstance(config, list):  # A Sequential of Keras 2.2 or older.
        config = {"layers": config}
    # An h5 file has no modules. Keras too then takes a known name for its own class.
    built_in = str(entry.get("module", "keras")).split(".")[0] in _KERAS_PACKAGES
    inner = []
    if built_in and kind in _MODELS:
        inner = config.get("layers", [])
    elif built_in and kind == "TimeDistributed":
        inner = [config["layer"]]
    return Saved(
        kind=kind,
        name=entry.get("name") or config.get("name") or kind,
        config=config,
        calls=entry.get("inbound_nodes", []),
        built_in=built_in,
        layers=[describe(layer) for layer in inner],
        built_for=_sample_sizes((entry.get("build_config") or {}).get("input_shape")),
        identity=entry.get("shared_object_id"),
        loss=str((entry.get("compile_config") or {}).get("loss")),
    )


def _sample_sizes(shape: Any) -> tuple[int | None, ...] | None:
    is_one_shape = isinstance(shape, list) and all(isinstance(n, int | None) for n in shape)
    return tuple(shape[1:]) if is_one_shape else None


def _parse(text: str | bytes) -> Config:
    """Tuples become lists, and arrays and slices themselves."""

    def plain(entry: Config) -> Any:
        match entry.get("class_name"), entry.get("config"):
            case "__tuple__", _:
                return entry["items"] if "items" in entry else entry["config"]["value"]
            case "__numpy__" | "__tensor__", {"value": value}:
                return np.asarray(value)
            case "__slice__", {"start": start, "stop": stop, "step": step}:
                return slice(start, stop, step)
        return ... if entry.get("class_name") == "__ellipsis__" else entry

    return json.loads(text, object_hook=plain)


def _arrays(file: Any, h5py: Any) -> dict[str, Tensor]:
    tensors = {}

    def note(name: str, item: Any) -> None:
        if not isinstance(item, h5py.Dataset) or item.shape is None:
            return
        if item.external or item.is_virtual:
            raise InputError(f"the array {name} is stored in another file, which is not followed")
        # Keras 2 wrote backslashes on Windows, and at first had another word for the layers.
        name = name.replace("\\", "/").replace("_layer_checkpoint_dependencies", "layers")
        tensors[name] = Tensor(name, item.shape, item.dtype.name, read=lambda: item[...])

    # This passes over links, which can lead out of the file.
    file.visititems(note)
    return tensors


def _attach_by_position(
    model: Saved,
    folder: str,
    tensors: dict[str, Tensor],
    shared: dict[int, str],
    *,
    counts_shared: bool,
) -> None:
    """A `.keras` file names a layer's folder by its class, and by how many of those came before.

    A shared layer is stored where it is first met. Keras 3 still counts it elsewhere, 2 does not.
    """
    earlier: Counter[str] = Counter()
    for layer in model.layers:
        word = _snake_case(layer.kind)
        place = f"{folder}layers/{word}" + (f"_{earlier[word]}/" if earlier[word] else "/")
        if model.kind == "TimeDistributed":
            place = f"{folder}layer/"
        earlier[word] += counts_shared or layer.identity not in shared
        if layer.identity is not None:
            place = shared.setdefault(layer.identity, place)
        while (name := f"{place}vars/{len(layer.variables)}") in tensors:
            layer.variables.append(tensors[name])
        _attach_by_position(layer, place, tensors, shared, counts_shared=counts_shared)


def _snake_case(kind: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", kind).lower()


def _weight_names(attributes: Any) -> list[str]:
    """A list too long for one attribute is cut into numbered parts."""
    parts = [key for key in attributes if re.fullmatch(r"weight_names\d*", key)]
    parts.sort(key=lambda key: (len(key), key))
    names = [name for key in parts for name in attributes[key]]
    return [name.decode() if isinstance(name, bytes) else name for name in names]


def _attach_by_name(layer: Saved, variables: dict[str, Tensor]) -> None:
    """An h5 file has one list for all the layers of a nested model, so names tell them apart."""
    if not layer.layers:
        layer.variables = list(variables.values())
    elif layer.kind == "TimeDistributed":
        _attach_by_name(layer.layers[0], variables)
    else:
        names = [inner.name for inner in layer.descendants()]
        # TensorFlow 1 renumbered the names of a reloaded model, and then none can be trusted.
        if not all(any(_is_under(name, path) for name in names) for path in variables):
            return
        for inner in layer.layers:
            own = {path: one for path, one in variables.items() if _is_under(inner.name, path)}
            _attach_by_name(inner, variables if inner.is_model else own)


def _is_under(name: str, path: str) -> bool:
    return f"/{name}/" in f"/{path}"
