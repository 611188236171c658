"""Arrays that carry a value and an error bound, and the rules that NumPy's functions follow on them."""

from goldenctl.bounds import contractions, moves, sums
from goldenctl.bounds.array import Bounded
from goldenctl.bounds.casts import may_round
from goldenctl.bounds.ordering import top_k
from goldenctl.bounds.smooth import erf, sigmoid

# The three modules are imported for the rules that they register.
__all__ = ["Bounded", "contractions", "erf", "may_round", "moves", "sigmoid", "sums", "top_k"]
