"""Joining the writes that fill an array."""

from collections import Counter

from goldenctl.graph.node import Node, ancestors


def with_patches_joined(roots: list[Node]) -> list[Node]:
    """Makes one step of each chain of writes to an array, so that the array is not copied for each write."""
    nodes = ancestors(roots)
    overwritten = {node.args[0] for node in nodes if node.op == "patch" and node.args[0].op == "patch"}
    if not overwritten:
        return roots
    readers = Counter([*roots, *(arg for node in nodes for arg in node.args)])
    links = {node for node in overwritten if readers[node] == 1}  # the writes that only the next write reads
    new: dict[Node, Node] = {}
    for node in (node for node in nodes if node not in links):
        if not node.args or node.args[0] not in links:
            new[node] = node.rebuilt(new[arg] for arg in node.args)
            continue
        chain = [node]
        while chain[-1].args[0] in links:
            chain.append(chain[-1].args[0])
        args = [chain[-1].args[0], *(piece for link in reversed(chain) for piece in link.args[1:])]
        places = tuple(spans for link in reversed(chain) for spans in link["places"])
        new[node] = node.rebuilt((new[arg] for arg in args), places=places)
    return [new[root] for root in roots]
