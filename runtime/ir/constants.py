"""How large a graph's constants may grow: a few bytes of a model can describe terabytes of them."""

from dataclasses import dataclass, field

from ..errors import ModelError

FOLDED_BYTES, MOST_BYTES = 256 << 20, 1 << 30
PER_WEIGHT_BYTE = 32
"""Both limits grow by this with the weights. Widening, centring, scaling and transposing an int8 one takes 16."""


class LimitError(ModelError):
    """A model asks for more constants than the limit."""


@dataclass
class ConstantBudget:
    """Counts, by name, the tensors that depend on no input's values."""

    names: set[str] = field(default_factory=set)
    weight_bytes: int = 0
    made_bytes: int = 0

    def count_weight(self, name: str, size_bytes: int) -> None:
        """A constant that is not counted yet came with the model."""
        self.weight_bytes += 0 if name in self.names else size_bytes
        self.names.add(name)

    def spend(self, name: str, size_bytes: int, maker: str) -> None:
        """Count a tensor before it is made."""
        self.made_bytes += 0 if name in self.names else size_bytes
        self.names.add(name)
        if self.made_bytes > MOST_BYTES + PER_WEIGHT_BYTE * self.weight_bytes:
            raise LimitError(
                f"With {maker}, the model computes {self.made_bytes:,} bytes of constants from {self.weight_bytes:,} "
                f"bytes of weights. The limit is {MOST_BYTES >> 30} GiB, plus {PER_WEIGHT_BYTE} times the weights. "
                "If they are meant to be so large, export the model with them as weights."
            )

    @property
    def allows_folding(self) -> bool:
        """Past this, constants are computed in each run, in memory that is reused."""
        return self.made_bytes <= FOLDED_BYTES + PER_WEIGHT_BYTE * self.weight_bytes
