"""The NumPy front end: a formula runs once, on arrays that only record it.

Views, assignment and dtypes follow NumPy exactly, or are refused.
"""

from goldenctl.frontends.numpy import arranging, constants, creating, opaque, reducing, ufuncs
from goldenctl.frontends.numpy.array import Recorded
from goldenctl.frontends.numpy.extras import cast, erf, erfc, ignored, may_round, sigmoid, stage, top_k, unjudged

# These modules are imported for the NumPy functions that they register.
__all__ = [
    "Recorded",
    "arranging",
    "cast",
    "constants",
    "creating",
    "erf",
    "erfc",
    "ignored",
    "may_round",
    "opaque",
    "reducing",
    "sigmoid",
    "stage",
    "top_k",
    "ufuncs",
    "unjudged",
]
