"""Running a prepared model: kernels, plans, memory and threads."""

from .executor import Callback, Executor
from .kernel import ANY_OPERATOR, CAN_DO, DELEGATE, GLUE, TUNED, Call, Kernel, register, scores, unregister
from .memory import ALIGNMENT, Weight, Workspace, aligned_empty, round_up
from .plan import Planner
from .program import PRECISIONS, PreparedModel, Step, type_of
from .strings import ArrowStrings
from .target import Target
from .threads import Threads

__all__ = [
    "ALIGNMENT", "ANY_OPERATOR", "CAN_DO", "DELEGATE", "GLUE", "PRECISIONS", "TUNED", "ArrowStrings", "Call",
    "Callback", "Executor", "Kernel", "Planner", "PreparedModel", "Step", "Target", "Threads", "Weight", "Workspace",
    "aligned_empty", "register", "round_up", "scores", "type_of", "unregister",
]  # fmt: skip
