"""The curves by their numbers, from libraries that share nothing with either checker."""

import numpy as np
from flint import arb
from scipy.special import erf, expit

IN_FLOATS = [
    expit,
    np.tanh,
    erf,
    lambda z: np.logaddexp(0, z),
    lambda z: np.where(z > 0, z, np.expm1(np.minimum(z, 0))),
    lambda z: z * expit(z),
    lambda z: z * (1 + erf(z / np.sqrt(2))) / 2,
    lambda z: z * (1 + np.tanh(np.sqrt(2 / np.pi) * (z + 0.044715 * z**3))) / 2,
    lambda z: z * np.clip(z + 3, 0, 6) / 6,
    lambda z: z * np.tanh(np.logaddexp(0, z)),
]
IN_BALLS = [
    lambda z: 1 / (1 + (-z).exp()),
    arb.tanh,
    arb.erf,
    lambda z: z.exp().log1p(),
    lambda z: z if z > 0 else z.expm1(),
    lambda z: z / (1 + (-z).exp()),
    lambda z: z * (1 + (z / arb(2).sqrt()).erf()) / 2,
    lambda z: z * (1 + ((2 / arb.pi()).sqrt() * (z + 44715 * z**3 / 10**6)).tanh()) / 2,
    lambda z: z * (0 if z < -3 else 6 if z > 3 else z + 3) / 6,
    lambda z: z * z.exp().log1p().tanh(),
]
