"""ONNX models.

The graph is first rewritten in plain operators (`fused`, `classifiers`). Each output is then
traced as a chain of layers (`tracing`, `operators`), one is chosen (`outputs`), and its chain is
compared with onnxruntime on the graph as it was stored (`runtime`).
"""

from certify.sources.formats.onnx.outputs import read_head

__all__ = ["read_head"]
