"""Names the formats that are not read, and says how to get a head out of each."""

import mmap
import re
import struct
import zipfile
from collections.abc import Callable
from pathlib import Path

from certify.kernel.errors import InputError
from certify.sources.guards import first_bytes, listed, parsing

# After fastText's magic number come its version and six settings, then these two.
_FASTTEXT_LOSS_AND_MODEL = struct.Struct("<32x2i")
_HIERARCHICAL_SOFTMAX, _SOFTMAX, _SUPERVISED = 1, 3, 3

_TREES = "of trees, which has no linear head to certify"
_BY_HAND = "save its last layer as an npz file with W (classes by features) and b"
_FROM_ORIGINAL = "name the model that it was converted from, or an ONNX export of that"
_THEN = "To write its head to head.npz, run in Python:"
_LAST_LAYER = (
    "Bounds on an exported head apply after any scaler or hidden layer, not to raw inputs."
)
_EXPORT = "certify.export(certify.load(model), 'head.npz')"

# In each piece of advice, {file} stands for the file's name as a string literal.
_PICKLE = (
    f"a pickle, and loading one could run code; go on only if you trust it. {_LAST_LAYER} "
    f"{_THEN} import certify, joblib; model = joblib.load({{file}}); {_EXPORT}"
)
_SKOPS = (
    f"a skops file, which is not read. {_LAST_LAYER} {_THEN} "
    f"import certify, skops.io; model = skops.io.load({{file}}); {_EXPORT}"
)
_CORE_ML = (
    f"a Core ML model, which is not read: {_FROM_ORIGINAL}. Or is it a neural network classifier "
    f"that ends in a dense layer and a softmax? {_THEN} import coremltools, numpy as np; "
    "*_, fc, last = coremltools.utils.load_spec({file}).neuralNetworkClassifier.layers; "
    "assert last.HasField('softmax') and last.input == fc.output and fc.HasField('innerProduct'); "
    "fc = fc.innerProduct; n = fc.outputChannels; "
    "np.savez('head.npz', W=np.reshape(fc.weights.floatValue, (n, fc.inputChannels)), "
    "b=np.reshape(fc.bias.floatValue, n) if fc.hasBias else np.zeros(n))"
)
_FASTTEXT = (
    "a fastText classifier, which is not read; nor can one quantised with -qout be exported. "
    f"{_THEN} import fasttext, numpy as np; model = fasttext.load_model({{file}}); "
    "np.savez('head.npz', W=np.array(model.f.getOutputMatrix()), labels=model.labels"
)
# The margins at zero are the bias with the base score in it.
_XGBOOST_LINEAR = (
    f"a linear XGBoost model, which is not read. {_THEN} import json, xgboost, numpy as np; "
    "model = xgboost.Booster(model_file={file}); d = model.num_features(); "
    "w = json.loads(model.save_raw('json'))['learner']['gradient_booster']['model']['weights']; "
    "zero = xgboost.DMatrix(np.zeros((1, d))); "
    "b = model.predict(zero, output_margin=True, validate_features=False)[0]; "
    "np.savez('head.npz', W=np.float32(w).reshape(d + 1, -1)[:d].T, b=b)"
)
_R = (
    "an R data file, which is not read. For a multinom fit, name head.csv with --reference-class "
    "first, after you run in R: library(nnet); write.csv(rbind(coef({load})), 'head.csv')"
)

VNNLIB_SUFFIXES = (".vnnlib", ".vnnlib.gz")
FOREIGN_FOLDERS = (".mlpackage", ".mlmodelc")
_BY_SUFFIX = {
    suffix: advice
    for suffixes, advice in {
        ".pkl .pickle .joblib": _PICKLE,
        ".skops": _SKOPS,
        ".mlmodel": _CORE_ML,
        ".rds": _R.format(load="readRDS({file})"),
        ".rdata .rda": _R.format(load="get(load({file}))"),
        ".xlsx .xls .ods": "a spreadsheet: save it as CSV",
        ".parquet .feather": "a binary table: save it as CSV",
        ".vnnlib": "a VNN-LIB query, not a model or a list of bounds: pass it as --rules",
        ".gz .bz2 .xz .zst .7z .tgz": "compressed: unpack it first",
        ".cbm": f"a CatBoost model {_TREES}",
        " ".join(FOREIGN_FOLDERS): f"a Core ML model, which is not read: {_FROM_ORIGINAL}",
        ".ort": f"an ONNX Runtime model, which is not read: {_FROM_ORIGINAL}",
        ".engine .plan": f"a TensorRT engine, which is not read: {_FROM_ORIGINAL}",
        ".pte": f"an ExecuTorch program, which is not read: {_FROM_ORIGINAL}",
        ".pt2": f"a torch.export archive, which is not read: {_FROM_ORIGINAL}",
        ".pb": "a TensorFlow graph, which is not read: export it to Keras, TFLite or ONNX",
        ".msgpack": f"a Flax checkpoint, which is not read: {_BY_HAND}",
        ".caffemodel": f"a Caffe model, which is not read: {_BY_HAND}",
        ".pdparams .pdmodel": f"a PaddlePaddle model, which is not read: {_BY_HAND}",
        ".nnet": "in the NNet format of Reluplex and Marabou: convert it to ONNX",
        ".pmml": f"a PMML model, which is not read: {_BY_HAND}",
        ".json .xml": f"in a format that is not read: name a model's folder, or {_BY_HAND}",
    }.items()
    for suffix in suffixes.split()
}


def refuse_by_content(path: Path, start: bytes) -> None:
    """For formats that share a suffix such as .bin or .txt, or a start, with one that is read."""
    for pattern, advice in _BY_START.items():
        if re.match(pattern, start, re.DOTALL):
            raise _refusal(path, advice(path) if callable(advice) else advice)
    if path.suffix == ".bin" and start.startswith(struct.pack("<Q", 1)):
        raise _refusal(path, "in Marian's binary format, it seems: name the model's npz file")
    if path.suffix.lower() in (".pt2", ".skops"):  # archives that may start as one that is read
        refuse_by_suffix(path)


def refuse_by_suffix(path: Path) -> None:
    if path.suffix.lower() in _BY_SUFFIX:
        raise _refusal(path, _BY_SUFFIX[path.suffix.lower()])


def refuse_archive(path: Path, start: bytes, readable: tuple[str, ...]) -> None:
    """For a zip archive that is no format of its own. `readable` are suffixes."""
    if start.startswith(b"PK\3\4"):
        with parsing(path, "zip"), zipfile.ZipFile(path) as archive:
            members = [name for name in archive.namelist() if name.endswith(readable)]
        advice = f", and name the model in it ({listed(members)})" if members else " first"
        raise InputError(f"{path} is a zip archive: unpack it{advice}")


def _refusal(path: Path, advice: str) -> InputError:
    return InputError(f"{path} is {advice.replace('{file}', repr(str(path)))}")


def _fasttext(path: Path) -> str:
    loss, model = _FASTTEXT_LOSS_AND_MODEL.unpack_from(first_bytes(path))
    if model != _SUPERVISED:
        return "a fastText model of word vectors, not a classifier"
    if loss == _HIERARCHICAL_SOFTMAX:
        return (
            "a fastText classifier with a hierarchical softmax: it predicts by walking a tree, "
            "so it has no linear head to certify"
        )
    # The other losses put each label through a sigmoid of its own.
    return _FASTTEXT + (")" if loss == _SOFTMAX else ", multi_label=1)")


def _xgboost(path: Path) -> str:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data.find(b"gblinear") < 0:
            return f"an XGBoost model {_TREES}"
        if data.find(b"multi:soft") < 0:
            return f"a linear XGBoost model, which is not read: {_BY_HAND}"
    return _XGBOOST_LINEAR


_BY_START: dict[bytes, str | Callable[[Path], str]] = {
    rb"\xba\x16O/.{36}": _fasttext,
    rb'\{("learner"|L\0{7}\x07learner)': _xgboost,
    # A version, and the name of the model's specification after its length.
    rb".\0\0\0.\0\w+Spec\0": f"a CTranslate2 model, which is not read: {_FROM_ORIGINAL}",
    rb"tree\s+version=v": f"a LightGBM model {_TREES}",
    rb"MATLAB (5\.0|7\.3) MAT-file": f"a MATLAB file, which is not read: {_BY_HAND}",
    # Two kinds of file that are read can start as a pickle does: a safetensors file, whose length
    # comes first, and PyTorch's older files, which begin by pickling a magic number.
    rb"\x80[\x02-\x05](?!..\0{4}\{|.{,16}l\xfc\x9cF\xf9 j\xa8P\x19)": _PICKLE,
}
