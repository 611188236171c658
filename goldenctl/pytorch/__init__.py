"""The PyTorch front end: a function runs once, on tensors that only record its ATen calls.

PyTorch decides each result's shape, dtype and strides, and breaks most operators down into the few that we lower to nodes.
"""
