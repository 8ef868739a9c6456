"""ONNX models.

A file (`stored`) is first rewritten in plain operators (`fused`, `blocks`, `classifiers`), which
gives a `program` whose `shapes` onnx can infer. Each of its calls is then a `step` that a rule
translates (`linear`, `entrywise`, `moving`, `columns`). `runtime` runs the file itself.
"""

from certify.sources.formats.onnx.reading import read_head, translate

__all__ = ["read_head", "translate"]
