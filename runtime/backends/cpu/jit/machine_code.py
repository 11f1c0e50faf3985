"""Compile a function, carry it to another process, and call it."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ....debug import dump
from ....execute import ALIGNMENT, Target, Threads, Weight


@dataclass(eq=False)
class MachineCode:
    """Pickles as an object file with its constants, so that actors compile nothing."""

    object_file: bytes
    target: Target
    constants: list[Weight | None]
    """For each argument. The first two are the count of claimed tasks and the workspace."""
    passed: list[tuple[int, np.dtype | None, bool]]
    """The arguments that a caller gives: each one's position, its type (None for a size) and whether it is written."""
    shares_tasks: bool

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_loaded"}

    @cached_property
    def _loaded(self) -> tuple[Any, list[int], struct.Struct]:
        words = [id(weight.array) if weight else 0 for weight in self.constants]
        return _load(self.object_file, self.target), words, struct.Struct(f"{len(words)}q")

    def __call__(
        self, operands: Sequence[Any], workspace: np.ndarray, threads: Threads, *, alone: bool = False
    ) -> None:
        """Each thread gets an equal part of the workspace."""
        (function, _, layout), words = self._loaded, self._words(operands)
        threads.claimed_tasks[0] = 0
        words[:2] = id(threads.claimed_tasks), id(workspace)
        if alone or threads.count == 1 or not self.shares_tasks:
            function(layout.pack(*words))
        else:
            each_bytes = workspace.size // threads.count // ALIGNMENT * ALIGNMENT
            parts = [workspace[thread * each_bytes :] for thread in range(threads.count)]
            threads.each(lambda thread: function(layout.pack(words[0], id(parts[thread]), *words[2:])))

    def bound(self, operands: Sequence[Any], workspace: np.ndarray) -> Callable[[], None]:
        """The call on one thread, with its operands checked once."""
        (function, _, layout), claimed_tasks = self._loaded, np.zeros(1, np.int64)
        arguments = layout.pack(id(claimed_tasks), id(workspace), *self._words(operands)[2:])

        def call(count: Any = claimed_tasks.data, alive: Any = (self, operands, workspace)) -> None:
            count[0] = 0
            function(arguments)

        return call

    def _words(self, operands: Sequence[Any]) -> list[int]:
        words = self._loaded[1].copy()
        for (at, dtype, is_written), operand in zip(self.passed, operands, strict=True):
            if dtype is None:
                words[at] = operand
            elif (
                isinstance(operand, np.ndarray)
                and operand.dtype == dtype
                and (flags := operand.flags).c_contiguous
                and (flags.writeable or not is_written)
            ):
                words[at] = id(operand)
            else:
                raise ValueError(f"it needs a contiguous array of {dtype}")
        return words


def _machine(target: Target) -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    features = ",".join(f"+{feature}" for feature in sorted(target.features))
    return binding.Target.from_triple(target.triple).create_target_machine("", features, opt=2, jit=True)


@lru_cache(maxsize=512)
def compile_ir(llvm_ir: str, target: Target) -> bytes:
    """Layers of one shape have the same IR, since their weights are arguments, and so compile once."""
    from llvmlite import binding

    machine, module = _machine(target), binding.parse_assembly(llvm_ir)
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    # The loops are already vectorised and unrolled as they should be, so a few passes do what a full pipeline would.
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    dump("kernel.ll", lambda: str(module))
    dump("kernel.s", lambda: machine.emit_assembly(module.clone()))
    return machine.emit_object(module)


@lru_cache(maxsize=512)
def _load(object_file: bytes, target: Target) -> Any:
    from llvmlite import binding

    host = Target.host()
    if target.triple != host.triple or not target.features <= host.features:
        raise ValueError(f"this code was prepared for another type of CPU ({target}, where this one is {host})")
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(target))
    engine.add_object_file(binding.ObjectFileRef.from_data(object_file))
    engine.finalize_object()
    function: Any = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(engine.get_function_address("kernel"))
    function.engine = engine  # the code lives as long as its engine
    return function
