"""The ATen operators that are not left to PyTorch's decompositions, by name."""

from goldenctl.frontends.numpy.registry import Registry

# From the first result's dtype, shape and strides, and the call's arguments with nodes for tensors, to nodes.
LOWERINGS = Registry()
# From the call's own arguments to its results, in PyTorch. One that returns NotImplemented leaves the call to the rest.
COMPOSITIONS = Registry()
lowering, composition = LOWERINGS.register, COMPOSITIONS.register
