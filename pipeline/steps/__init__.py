"""What a job does to its rows: the kinds of step, and the chain that binds, prepares and runs them."""

from .chain import BoundChain, Chain
from .scorer import PreparedChain, Scorer
from .step import RowError, StepOptions, UserCodeError, step_kinds
from .steward import Briefs, Decisions, Questions, Stakes, Stewards, until_settled
from .watch import OwnFiles, Watch
