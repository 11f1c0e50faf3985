"""Running a prepared model: kernels, plans, memory and threads."""

from .executor import Callback, Executor
from .inputs import ArrowStrings
from .kernel import ANY_OPERATOR, CAN_DO, DELEGATE, GLUE, TUNED, Call, Kernel, register, scores, unregister
from .memory import ALIGNMENT, Recycler, Weight, aligned_empty, round_up
from .plan import Planner
from .program import PRECISIONS, PreparedModel, Step, type_of
from .target import Target
from .threads import Threads
