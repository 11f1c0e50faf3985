"""What the plans for a range of shapes have in common: each tensor's type as an expression, and its lifetime.

An outline is made by running the shape rules on traced sizes. It serves any other sizes that would give the same
answers to all that the rules asked. A step whose rule cannot be traced is inferred again for each new shape.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..editing import fold_sizes
from ..ir import ABSENT, Dim, Size, UnknownError, Value, count, evaluate, show
from ..operators import shape_of
from .kernel import Kernel
from .program import PreparedModel, Step
from .traced import Answers, Trace, still_hold, untraced

STATIC_ELEMENTS = 256
"""A tensor this small that follows from shapes alone is computed when planning, and not in each run."""
MANY_PIXELS = 768
"""A batch of feature maps this large overflows the cache, and one alone has enough rows to be worth its weights."""


class Typed(NamedTuple):
    at: int
    step: Step
    inputs: list[Value]
    outputs: list[Value]


class Series(NamedTuple):
    """Steps in order. If `images` is not 0, they run for one after another, so that their tensors stay in cache."""

    steps: list[Any]
    images: Any = 0
    whole: frozenset[int] = frozenset()
    """The slots that hold the whole batch. The others hold one image."""


def by_image(series: Series, tensors: list[Any]) -> Iterator[list[Any]]:
    """The tensors, by slot, for each turn of a series."""
    if not series.images:
        yield tensors
    for image in range(series.images):
        own = tensors.copy()
        for slot in series.whole:
            own[slot] = tensors[slot][image : image + 1]
        yield own


class Binding(dict[Value, Value]):
    """What each of an outline's types is, for one set of shapes."""

    def __init__(self, types: Mapping[Value, Value], symbols: Mapping[str, int]) -> None:
        super().__init__(types)
        self.symbols = dict(symbols)

    def __missing__(self, kind: Value) -> Value:
        self[kind] = bound = _converted(kind, lambda size: evaluate(size, self.symbols))
        if bound.symbolic is not None:
            bound.constant, bound.symbolic = _read_only(bound.symbolic, bound.dtype), None
        return bound

    def match(self, kind: Value, actual: Value) -> bool:
        """Whether `kind`, whose sizes are ints and bare symbols, can be `actual`. If so, it now is."""
        self[kind] = actual
        return (kind.dtype, kind.rank) == (actual.dtype, actual.rank) and all(
            (self.symbols.setdefault(size.text, number) if isinstance(size, Dim) else size) == number
            for size, number in zip(kind.shape or (), actual.shape or (), strict=True)
        )


@dataclass(eq=False)
class Outline:
    before: "Outline | None" = None
    stop: int = 0
    """The step at which the next stretch starts."""
    types: dict[int, Value] = field(default_factory=dict)
    """By slot, for this stretch and those before it."""
    inferred_again: list[Typed] = field(default_factory=list)
    answers: Answers = field(default_factory=dict)
    series: list[Series] = field(default_factory=list)
    ahead: set[int] = field(default_factory=set)
    """The slots that are computed when planning."""
    in_arena: list[int] = field(default_factory=list)
    lives: dict[int, tuple[int, int]] = field(default_factory=dict)
    """The first and last step of each slot that owns memory in the arena, with those left from earlier stretches."""
    heirs: dict[int, int] = field(default_factory=dict)
    """Each slot that is written over one in the arena, with that one, whose life includes it."""
    unknown: list[int] = field(default_factory=list)
    """The outputs of its last step, if their shapes come from running it."""

    def bind(self, before: Binding, arrived: Mapping[int, Value]) -> Binding | None:
        """None if these shapes are out of its range, as all invalid ones are."""
        binding = Binding(before, before.symbols)
        with suppress(Exception):  # an outline that is made for them will say what is wrong
            fits = all(binding.match(self.types[slot], actual) for slot, actual in arrived.items())
            fits = fits and all(self._infer_again(each, binding) for each in self.inferred_again)
            if fits and still_hold(self.answers, binding.symbols) and all(binding[self.types[x]] for x in self.ahead):
                return binding
        return None

    def _infer_again(self, typed: Typed, binding: Binding) -> bool:
        found = _outputs(typed.step, [binding[x] for x in typed.inputs])
        is_alike = len(found) == len(typed.outputs) and _is_known(found) == (typed.step.outputs[0] in self.ahead)
        return is_alike and all(map(binding.match, typed.outputs, found))


class Program:
    """A model's steps, with what is known of their memory before any shape is."""

    def __init__(self, model: PreparedModel, threads: int) -> None:
        self.types, self.steps, self.threads = [ABSENT, *model.types[1:]], model.steps, threads
        self.owners = list(range(len(model.types)))
        """For each slot, the slot whose memory it is a view of."""
        self.last_use: dict[int, int] = {}
        for at, step in enumerate(model.steps):
            if step.kernel.aliases_input:
                self.owners[step.outputs[0]] = self.owners[step.inputs[0]]
            self.last_use |= {self.owners[slot]: at for slot in step.last_reads}
        self.kept_owners = {self.owners[slot] for slot in model.kept.values()}


class Outliner:
    """Makes the outline of one stretch, and its binding to the shapes at hand."""

    def __init__(self, program: Program, before: Outline, bound: Binding, arrived: Mapping[int, Value]) -> None:
        self.program, self.binding = program, Binding(bound, bound.symbols)
        alive = {slot: life for slot, life in before.lives.items() if life[1] >= before.stop}
        outline = self.outline = Outline(before, before.stop, dict(before.types), lives=alive)
        outline.types |= {slot: self._with_symbols(slot, actual) for slot, actual in arrived.items()}
        self._shared: dict[Any, Value] = {}
        to_run: list[Typed] = []
        while outline.stop < len(program.steps) and not outline.unknown:
            to_run += self._add(program.steps[outline.stop])
            outline.stop += 1
        for images, steps in itertools.groupby(to_run, self._images_in):
            outline.series += self._by_image(images, list(steps))
        for typed in to_run:
            self._overwrite(typed)

    def _add(self, step: Step) -> list[Typed]:
        """Returns the step, unless it is computed when planning."""
        outline, program = self.outline, self.program
        inputs = self._types_of(step.inputs, outline.types)
        actual = [self.binding[x] for x in inputs]
        try:
            found = _outputs(step, actual)
        except Exception as error:
            raise step.failure(actual, error) from error
        traced = self._traced(step, inputs, found)
        typed = Typed(outline.stop, step, inputs, traced or list(map(self._with_symbols, step.outputs, found)))
        outline.inferred_again += [] if traced else [typed]
        outline.types |= zip(step.outputs, typed.outputs, strict=False)
        outline.unknown = [] if found else step.outputs
        if _is_known(found):
            outline.ahead.update(step.outputs)
            return []
        for slot in step.outputs[: len(found)]:
            if program.owners[slot] == slot and slot not in program.kept_owners:
                outline.in_arena.append(slot)
                outline.lives[slot] = outline.stop, program.last_use[slot]
        return [typed]

    def _overwrite(self, typed: Typed) -> None:
        """A sum that takes the place of its residual needs half as much of the cache.

        One that outlives the stretch keeps its own memory, since the next may have to lengthen its life.
        """
        (at, step, _, _), outline, output = typed, self.outline, typed.step.outputs[0]
        owners = [self.program.owners[slot] for slot in step.inputs]
        for slot in (step.inputs[position] for position in step.kernel.overwrites):
            first = outline.heirs.get(slot, slot)
            if not ({first, output} <= {*outline.in_arena} and owners.count(slot) == 1):
                continue
            (born, dies), (starts, ends) = outline.lives[first], outline.lives[output]
            if dies == at == starts and ends < outline.stop and outline.types[slot] is outline.types[output]:
                outline.heirs[output], outline.lives[first] = first, (born, ends)
                outline.in_arena.remove(output)
                del outline.lives[output]

    def _types_of(self, slots: list[int], varying: Mapping[int, Value]) -> list[Value]:
        return [varying.get(slot) or self.program.types[slot] for slot in slots]

    def _with_symbols(self, slot: int, actual: Value) -> Value:
        """Each size that the model leaves open becomes a symbol. Those that are equal now are taken to be the same."""
        symbols, declared = self.binding.symbols, self.program.types[slot]

        def size(axis: int, number: int) -> Size:
            if declared.rank == actual.rank and shape_of(declared)[axis] == number:
                return number
            name = next((name for name in symbols if symbols[name] == number), f"s{len(symbols)}")
            symbols[name] = number
            return Dim.named(name)

        shape = actual.shape and tuple(itertools.starmap(size, enumerate(actual.shape)))
        kind = Value(actual.dtype, shape, quantization=actual.quantization)
        self.binding[kind] = actual
        return kind

    def _traced(self, step: Step, inputs: list[Value], found: list[Value]) -> list[Value] | None:
        """The outputs' types as expressions. A kernel that has its own `infer` is given only real ints."""
        kernel = step.kernel
        if not (found and kernel.operator) or type(kernel).infer is not Kernel.infer:
            return None
        trace = Trace(self.binding.symbols)
        with suppress(Exception):  # the rule worked on ints, so it needed one that was traced, or a tensor's contents
            given = [_converted(x, trace.traced) for x in inputs]
            results: Any = _outputs(step, given)
            if _is_known(found) and not _is_known(results):
                results = [fold_sizes(step.op, kernel.operator, kernel.keywords, given, results[0])]
            outputs = [self._share(_converted(y, untraced)) for y in results]
            if all(_are_alike(self.binding[y], actual) for y, actual in zip(outputs, found, strict=True)):
                self.outline.answers |= trace.answers
                return outputs
        return None

    def _share(self, kind: Value) -> Value:
        """Equal types become one, which a binding evaluates once."""
        if kind.constant is not None:
            return kind
        contents = None if kind.symbolic is None else tuple(kind.symbolic.flat)
        return self._shared.setdefault((kind.dtype, kind.shape, kind.quantization, contents), kind)

    def _images_in(self, typed: Typed) -> Size:
        """The size of the batch, if the step treats each of its images alike and apart; else 0."""
        step, types = typed.step, self.outline.types
        if not (step.kernel.keeps_images_apart and typed.outputs and self.program.kept_owners.isdisjoint(step.outputs)):
            return 0
        firsts = {shape_of(types[x])[0] if types[x].rank == 4 else 0 for x in step.inputs + step.outputs if x in types}
        return firsts.pop() if len(firsts) == 1 else 0

    def _by_image(self, images: Size, steps: list[Typed]) -> Iterator[Series]:
        outline, program = self.outline, self.program
        trace, large = Trace(self.binding.symbols, outline.answers), []
        if program.threads == 1 and trace.traced(images) > 1:  # one image is too little to share out
            pixels = (trace.traced(count(shape_of(each.outputs[0])[1:3])) for each in steps)
            large = [at for at, each in enumerate(pixels) if each >= MANY_PIXELS]
        stop = large[-1] + 2 if len(large) > 1 else 0  # with the step that reads the last large map
        if apart := steps[:stop]:
            first, last = apart[0].at, apart[-1].at
            slots = {slot for _, step, _, _ in apart for slot in step.inputs + step.outputs if slot in outline.types}
            inner = {slot for _, step, _, _ in apart for slot in step.outputs if program.last_use[slot] <= last}
            one = {slot: self._share(_one_image(outline.types[slot])) for slot in slots}
            outline.types |= {slot: one[slot] for slot in inner}
            for slot in outline.lives.keys() & {program.owners[slot] for slot in slots - inner}:
                outline.lives[slot] = min(outline.lives[slot][0], first), max(outline.lives[slot][1], last)
            apart = [
                Typed(at, step, self._types_of(step.inputs, one), self._types_of(step.outputs, one))
                for at, step, _, _ in apart
            ]
            yield Series(apart, images, frozenset(slots - inner))
        yield Series(steps[stop:])


def _one_image(x: Value) -> Value:
    return Value(x.dtype, (1, *shape_of(x)[1:]), quantization=x.quantization)


def _outputs(step: Step, inputs: list[Value]) -> list[Value]:
    """Their types, or nothing if the step has to make its own outputs, as it must for strings."""
    try:
        outputs = step.kernel.infer(inputs)[: len(step.outputs)]
    except UnknownError:
        return []
    for output in outputs:
        if output.dtype is None or output.shape is None or any(isinstance(size, Dim) for size in output.shape):
            return []
        if any(size < 0 for size in output.shape):
            raise ValueError(f"its output would have the shape {show(output.shape)}")
    return [] if any(output.dtype == object for output in outputs) else _computed(step.kernel, inputs, outputs)


def _computed(kernel: Kernel, inputs: list[Value], outputs: list[Value]) -> list[Value]:
    """With their contents, if they are small and the inputs' are known."""
    operator = kernel.operator if kernel.runs_reference and not any(x.varies for x in inputs) else None
    if outputs[0].constant is not None:
        arrays = [outputs[0].constant]
    elif operator and all(math.prod(shape_of(y)) <= STATIC_ELEMENTS for y in outputs):
        arrays = operator.run([x.constant for x in inputs], kernel.keywords)
    else:
        return outputs
    return [Value.of(_read_only(array, output.dtype)) for array, output in zip(arrays, outputs, strict=False)]


def _read_only(array: np.ndarray, dtype: Any) -> np.ndarray:
    array = np.array(array, dtype, order="C")
    array.flags.writeable = False
    return array


def _is_known(outputs: list[Value]) -> bool:
    return bool(outputs) and (outputs[0].constant is not None or outputs[0].symbolic is not None)


def _are_alike(a: Value, b: Value) -> bool:
    return (a.dtype, a.shape) == (b.dtype, b.shape) and np.array_equal(a.constant, b.constant)  # type: ignore[arg-type]


def _converted(kind: Value, convert: Any) -> Value:
    """The type with each of its sizes converted, and its contents too if they are sizes."""
    if kind.shape is None or kind.constant is not None:
        return kind
    symbolic = kind.symbolic
    if symbolic is not None:
        symbolic = np.array([convert(size) for size in symbolic.flat], object).reshape(symbolic.shape)
    return Value(kind.dtype, tuple(map(convert, kind.shape)), symbolic=symbolic, quantization=kind.quantization)
