"""The strategies, in the order in which they are tried. Each gets the claims left by the others."""

from certify.pipeline.strategies.decoders import BranchAndCut, Counting, Newton
from certify.pipeline.strategies.duplicates import Duplicates
from certify.pipeline.strategies.near_twins import NearTwins
from certify.pipeline.strategies.network import Ascent, Splitting
from certify.pipeline.strategies.screens import BriefScreen, Screen
from certify.pipeline.strategies.solvers import Solvers
from certify.pipeline.strategies.spanning import Balancing
from certify.pipeline.strategies.starts import Starts
from certify.pipeline.strategies.strategy import Strategy

STRATEGIES: list[Strategy] = [
    Duplicates(),
    NearTwins(),
    Starts(),
    BriefScreen(),
    Balancing(),
    Screen(),
    Solvers(),
    Newton(),
    Counting(),
    BranchAndCut(),
    Ascent(),
    Splitting(),
]
