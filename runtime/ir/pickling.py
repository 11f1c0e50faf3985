"""A graph as flat lists. Pickle would follow its links, and overflow the stack on a deep one."""

from typing import Any

from .dims import Dim, skip_unknowns_to
from .graph import ABSENT, Graph, Node, Value

LINKS = {Value: ("producer", "consumers"), Node: ("inputs", "outputs"), Graph: ("inputs", "outputs", "values")}


class FlatGraph:
    """It unpickles as the graph."""

    def __init__(self, graph: Graph) -> None:
        parts: list[Any] = [None, ABSENT, graph]
        numbers = {part: at for at, part in enumerate(parts)}

        def number(part: Any) -> int:
            if numbers.setdefault(part, len(parts)) == len(parts):
                parts.append(part)
            return numbers[part]

        self._states = []
        while 2 + len(self._states) < len(parts):
            part = parts[2 + len(self._states)]
            state = vars(part) | {name: _mapped(number, getattr(part, name)) for name in LINKS[type(part)]}
            if isinstance(part, Node):
                state["attributes"] = _mapped(_by_value, part.attributes)
            self._states.append((type(part), state))

    def __reduce__(self) -> tuple[Any, ...]:
        return _linked, (self._states, Dim.unknown())


def _linked(states: list[tuple[type, dict[str, Any]]], latest: Dim) -> Graph:
    skip_unknowns_to(latest)
    parts: list[Any] = [None, ABSENT, *(object.__new__(kind) for kind, _ in states)]
    for part, (kind, state) in zip(parts[2:], states, strict=True):
        vars(part).update(state, **{name: _mapped(parts.__getitem__, state[name]) for name in LINKS[kind]})
    return parts[2]


def _mapped(change: Any, links: Any) -> Any:
    if isinstance(links, dict):
        return {name: change(each) for name, each in links.items()}
    return list(map(change, links)) if isinstance(links, list) else change(links)


class _Message:
    """One of ONNX's, such as a subgraph, whose own way of pickling would import that package."""

    def __init__(self, message: Any) -> None:
        self._parts = type(message).__name__, message.SerializeToString()

    def __reduce__(self) -> tuple[Any, ...]:
        return _parsed, self._parts


def _by_value(attribute: Any) -> Any:
    return _Message(attribute) if hasattr(attribute, "SerializeToString") else attribute


def _parsed(kind: str, content: bytes) -> Any:
    from .onnx_messages import messages

    return getattr(messages, kind).FromString(content)
