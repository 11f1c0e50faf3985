"""A job's graph with the model in it left to its own library, which is what proves a translation."""

from ....runtime import Graph, GraphBuilder, Value


def as_original(graph: Graph) -> Graph:
    """The graph itself, if it is no translation or has lost one of the model's inputs."""
    original, plain = graph.facts.original, graph.copy()
    if not original or not plain.values.keys() >= set(original.inputs):
        return graph
    optional = [([name], program) for name, program in original.optional.items() if name in plain.values]
    for names, program in [(original.outputs, original.program), *optional]:
        like = [Value(y.dtype, y.shape) for y in map(graph.value, names)]
        inputs = map(plain.value, original.inputs)
        results = GraphBuilder(plain).ops("Foreign", *inputs, program=program, like=like, outputs=len(like))
        for name, result in zip(names, results, strict=True):
            if name in plain.values:
                result.shape = plain.value(name).shape
                plain.replace(plain.value(name), result)
    return plain
