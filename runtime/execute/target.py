"""The CPU that machine code is made for."""

from dataclasses import dataclass
from functools import cache

_AVX512 = frozenset({"avx512f", "avx512bw", "avx512dq", "avx512vl"})
_AVX2 = frozenset({"avx", "avx2", "f16c", "fma"})
_OTHERS = frozenset({"avx512cd", "avx512vnni", "avx512vpopcntdq", "avxvnni", "bmi", "bmi2", "lzcnt", "popcnt", "sse4a"})
_USEFUL = _AVX512 | _AVX2 | _OTHERS


@dataclass(frozen=True)
class Target:
    """A type of CPU. Code made for it runs on any machine whose `Target.host()` is equal."""

    triple: str
    features: frozenset[str]

    @staticmethod
    @cache
    def host() -> "Target":
        from llvmlite import binding

        triple = binding.get_process_triple()
        present = binding.get_host_cpu_features() if triple.startswith("x86_64") else {}
        return Target(triple, frozenset(name for name in _USEFUL if present.get(name)))

    @staticmethod
    def available() -> list["Target"]:
        """The host, then the lesser targets that it can also run."""
        host = Target.host()
        lesser = (Target(host.triple, host.features & wanted) for wanted in (_AVX2 | {"sse4a"}, frozenset()))
        by_name = {target.name: target for target in (*lesser, host)}
        return sorted(by_name.values(), key=lambda target: -target.lanes)

    @property
    def name(self) -> str:
        return "avx512" if self.features >= _AVX512 else "avx2" if self.features >= _AVX2 else "generic"

    @property
    def identity(self) -> str:
        """The same in every process."""
        return f"{self.triple} {sorted(self.features)}"

    @property
    def is_tuned(self) -> bool:
        """Whether our products were tuned on such a CPU. They were not on Arm, nor on x86 without AVX2 and FMA."""
        return self.name != "generic"

    @property
    def lanes(self) -> int:
        """32-bit elements in a vector register."""
        return {"avx512": 16, "avx2": 8, "generic": 4}[self.name]

    @property
    def registers(self) -> int:
        return 16 if self.triple.startswith("x86") and self.name != "avx512" else 32

    def __str__(self) -> str:
        return self.name
