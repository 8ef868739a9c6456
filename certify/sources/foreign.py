"""Names the formats that are not read, and says how to get a head out of each."""

import mmap
import struct
from pathlib import Path

from certify.kernel.errors import InputError

_FASTTEXT_MAGIC = struct.pack("<i", 793712314)
# After the magic number come the version and six settings, then the loss and the kind of model.
_FASTTEXT_LOSS_AND_MODEL = struct.Struct("<32x2i")
_HIERARCHICAL_SOFTMAX, _SOFTMAX, _SUPERVISED = 1, 3, 3
_XGBOOST_STARTS = (b'{"learner"', b"{L" + struct.pack(">q", 7) + b"learner")
_PICKLE_STARTS = (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5")
# PyTorch's older files are pickles too, and this number is the first thing in them.
_TORCH_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_MARIAN_START = struct.pack("<Q", 1)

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
        ".pmml": f"a PMML model, which is not read: {_BY_HAND}",
        ".json .xml": f"in a format that is not read: name a model's folder, or {_BY_HAND}",
    }.items()
    for suffix in suffixes.split()
}


def refuse_by_content(path: Path, start: bytes) -> None:
    """For formats that share a suffix such as .bin or .txt with one that is read."""
    if start.startswith(_FASTTEXT_MAGIC) and len(start) >= _FASTTEXT_LOSS_AND_MODEL.size:
        raise _refusal(path, _fasttext(start))
    if start.startswith(_XGBOOST_STARTS):
        raise _refusal(path, _xgboost(path))
    if start.split()[:1] == [b"tree"] and b"\nversion=v" in start:
        raise _refusal(path, f"a LightGBM model {_TREES}")
    if start.startswith((b"MATLAB 5.0 MAT-file", b"MATLAB 7.3 MAT-file")):
        raise _refusal(path, f"a MATLAB file, which is not read: {_BY_HAND}")
    if start.startswith(_MARIAN_START) and path.suffix == ".bin":
        raise _refusal(path, "in Marian's binary format, it seems: name the model's npz file")
    # A safetensors file starts with a length, which can look like the start of a pickle.
    is_safetensors = start[4:8] == bytes(4) and start[8:9] == b"{"
    if start.startswith(_PICKLE_STARTS) and _TORCH_MAGIC not in start and not is_safetensors:
        raise _refusal(path, _PICKLE)


def refuse_by_suffix(path: Path) -> None:
    if path.suffix.lower() in _BY_SUFFIX:
        raise _refusal(path, _BY_SUFFIX[path.suffix.lower()])


def _refusal(path: Path, advice: str) -> InputError:
    return InputError(f"{path} is {advice.replace('{file}', repr(str(path)))}")


def _fasttext(start: bytes) -> str:
    loss, model = _FASTTEXT_LOSS_AND_MODEL.unpack_from(start)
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
