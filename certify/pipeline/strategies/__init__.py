"""The strategies, in the order in which they are tried. Each gets the claims left by the others."""

from certify.pipeline.strategies.duplicates import Duplicates
from certify.pipeline.strategies.frank_wolfe import BriefFrankWolfe, FrankWolfe
from certify.pipeline.strategies.network import Ascent, Splitting
from certify.pipeline.strategies.probability import Newton
from certify.pipeline.strategies.solvers import Solvers
from certify.pipeline.strategies.spanning import Spanning
from certify.pipeline.strategies.starts import Starts
from certify.pipeline.strategies.strategy import Strategy
from certify.pipeline.strategies.top_k import BranchAndCut, Counting

STRATEGIES: list[Strategy] = [
    Duplicates(),
    Starts(),
    BriefFrankWolfe(),
    Spanning(),
    FrankWolfe(),
    Solvers(),
    Newton(),
    Counting(),
    BranchAndCut(),
    Ascent(),
    Splitting(),
]
