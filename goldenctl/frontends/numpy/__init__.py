"""The NumPy front end: a formula runs once, on arrays that only record it.

Views, assignment and dtypes follow NumPy exactly, or are refused.
"""

# These modules are imported for the NumPy functions that they register.
from goldenctl.frontends.numpy import arranging, constants, creating, opaque, reducing, ufuncs  # noqa: F401
from goldenctl.frontends.numpy.extras import cast, erf, erfc, ignored, may_round, sigmoid, stage, top_k, unjudged

__all__ = ["cast", "erf", "erfc", "ignored", "may_round", "sigmoid", "stage", "top_k", "unjudged"]
