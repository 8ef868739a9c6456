"""Takes a certificate file apart and puts it together again, without the package's code."""

import json

import numpy as np
import safetensors.numpy

from tests.kernel.checkers import FIXTURES, agreed


class Draft(dict):
    """A fixture's arrays by name, with the manifest as a dict."""

    def __init__(self, name, folder=FIXTURES):
        super().__init__(safetensors.numpy.load_file(folder / f"{name}.cert"))
        self["manifest"] = json.loads(self["manifest"].tobytes())
        self.head = folder / f"{name}.npz"

    def integers(self, name):
        parts = np.split(self[f"{name}.bytes"], self[f"{name}.lengths"].cumsum()[:-1])
        return [int.from_bytes(part.tobytes(), "little", signed=True) for part in parts]

    def set_integers(self, name, values):
        parts = [x.to_bytes(x.bit_length() // 8 + 1, "little", signed=True) for x in values]
        self[f"{name}.lengths"] = np.array([len(part) for part in parts], np.int64)
        self[f"{name}.bytes"] = np.frombuffer(b"".join(parts), np.uint8)

    def put(self, name, where, value):
        """Change one place of an array, of a list of integers or of the manifest."""
        if name in self:
            self[name][where] = value
        else:
            values = np.array(self.integers(name), object)
            values[where] = value
            self.set_integers(name, values)

    def __bytes__(self):
        arrays = dict(self)
        if isinstance(arrays.get("manifest"), dict):
            arrays["manifest"] = json.dumps(arrays["manifest"]).encode()
        if isinstance(arrays.get("manifest"), bytes):
            arrays["manifest"] = np.frombuffer(arrays["manifest"], np.uint8)
        return safetensors.numpy.save({name: np.array(x, order="C") for name, x in arrays.items()})

    def answer(self, folder, change=lambda data: data):
        """What both checkers say of the draft, after a last change to its bytes."""
        path = folder / "draft.cert"
        path.write_bytes(change(bytes(self)))
        return agreed(path, self.head)


def with_header(change):
    """A change to a file's bytes, from a change to the text of its header."""

    def changed(data):
        end = 8 + int.from_bytes(data[:8], "little")
        header = change(data[8:end])
        assert header != data[8:end]
        return len(header).to_bytes(8, "little") + header + data[end:]

    return changed
