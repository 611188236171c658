"""Joining the writes that fill an array."""

from goldenctl.graph.node import Node, ancestors


def with_patches_joined(roots: list[Node]) -> list[Node]:
    """A chain of writes to one array becomes one step, so that the array is not copied for each."""
    nodes = ancestors(roots)
    if not any(node.op == "patch" and node.args[0].op == "patch" for node in nodes):
        return roots
    readers: dict[Node, list[Node | None]] = {root: [None] for root in roots}
    for node in nodes:
        for arg in node.args:
            readers.setdefault(arg, []).append(node)

    def is_link(node: Node) -> bool:
        """Whether it is a write that only the next write reads."""
        if node.op != "patch" or len(readers[node]) != 1:
            return False
        (reader,) = readers[node]
        return reader is not None and reader.op == "patch" and reader.args[0] is node

    new: dict[Node, Node] = {}
    for node in (node for node in nodes if not is_link(node)):
        chain = [node]
        while node.op == "patch" and is_link(chain[-1].args[0]):
            chain.append(chain[-1].args[0])
        if len(chain) == 1:
            new[node] = node.rebuilt(new[arg] for arg in node.args)
            continue
        args = [chain[-1].args[0], *(piece for link in reversed(chain) for piece in link.args[1:])]
        places = tuple(spans for link in reversed(chain) for spans in link["places"])
        new[node] = node.rebuilt((new[arg] for arg in args), places=places)
    return [new[root] for root in roots]
