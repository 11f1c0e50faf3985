"""What a job does to its rows: the kinds of step, and the chain that binds, prepares and runs them."""

from .chain import BoundChain, Chain
from .kinds import step_kinds
from .scorer import PreparedChain, Scorer
from .step import RowError, StepOptions, UserCodeError
from .steward import Briefs, Decisions, Questions, Stakes, Stewards, until_settled
from .watch import OwnFiles, Watch

__all__ = [
    "BoundChain", "Briefs", "Chain", "Decisions", "OwnFiles", "PreparedChain", "Questions", "RowError", "Scorer",
    "Stakes", "StepOptions", "Stewards", "UserCodeError", "Watch", "step_kinds", "until_settled",
]  # fmt: skip
