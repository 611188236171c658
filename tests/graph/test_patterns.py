"""The pattern matcher, and tags that follow moves as NumPy's indexing does."""

import numpy as np

from goldenctl.frontends.numpy.session import concretize
from goldenctl.graph import indexing, moves, steps
from goldenctl.graph.leaves import constant
from goldenctl.graph.node import ancestors
from goldenctl.graph.patterns import ANY, scalar, step, through
from goldenctl.graph.tags import moved_tags
from goldenctl.tensors.dtypes import INT64

X, Y = (constant(np.arange(6.0).reshape(2, 3) + each) for each in (0, 1))


def over_its_sum(top, terms):
    return steps.elementwise("divide", top, moves.reshape(steps.reduce("sum", terms, [1]), (2, 1, 1)))


def test_a_name_that_is_used_twice_is_one_node():
    pattern = step("divide", ANY.named("x"), through({"reshape"}, step("sum", ANY.named("x"))))
    assert pattern.match(over_its_sum(X, X))["x"] is X
    assert pattern.match(over_its_sum(X, Y)) is None


def test_operands_are_exchanged_only_where_a_step_commutes():
    node = steps.elementwise("add", constant(2.0), X)
    assert step("add", ANY.named("x"), scalar(2), commutes=True).match(node)["x"] is X
    assert step("add", ANY, scalar(2)).match(node) is None
    assert step("add", ANY, scalar(3), commutes=True).match(node) is None


def test_an_alternative_keeps_no_names_of_the_one_that_failed():
    pattern = step("add", ANY.named("first"), scalar()) | step("add", ANY, ANY.named("second"))
    assert set(pattern.match(steps.elementwise("add", X, Y))) == {"node", "second"}


def test_tags_go_where_their_elements_go():
    moved = indexing.take(
        moves.padded(moves.transpose(X, (1, 0)), [(1, 0), (0, 0)], constant(9.0)), constant([3, 0]), 0
    )
    tags = {X: constant(np.arange(10, 16).reshape(2, 3))}
    for node in ancestors([moved]):
        if any(arg in tags for arg in node.args):
            tags[node] = moved_tags(node, tags, INT64, -1)
    assert concretize(tags[moved]).value.tolist() == [[12, 15], [-1, -1]]
