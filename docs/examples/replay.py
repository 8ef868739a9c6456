"""Runs a model in onnxruntime on saved inputs. usage: replay.py MODEL.onnx INPUTS.npy"""

import sys

import numpy as np
import onnxruntime

runtime = onnxruntime.InferenceSession(sys.argv[1])
labels = runtime.run(None, {runtime.get_inputs()[0].name: np.load(sys.argv[2])})[0]
print("onnxruntime says", *labels)
