"""Rounds a model's head to 4 bits, with one scale for every 32 weights, and keeps its range.

usage: python round_to_4_bits.py MODEL ROUNDED.npz
"""

import sys

import numpy as np

import certify

head = certify.load(sys.argv[1])
groups = head.weights.reshape(-1, 32)
scales = np.abs(groups).max(axis=1, keepdims=True).clip(min=1e-30) / 7
rounded = (np.rint(groups / scales) * scales).reshape(head.shape)
certify.export(
    certify.Head(
        rounded, head.bias, labels=head.labels, own_range=head.own_range, scale=head.scale
    ),
    sys.argv[2],
)
