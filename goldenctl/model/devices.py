"""What real devices do that a formula does not say. A right kernel may do any of it.

No Ascend device was at hand. Its figures come from running the published algorithms in NumPy.
"""

# cannmirror/asc-devkit, impl/adv_api/detail/math: float32 asin and acos sum 8 terms of the series, and fold their
# argument at the root of a half, where they are this far off.
ASIN_BIAS = 5.6e-5
# The same source: float32 atan is a short series, and takes any larger argument for the limit below.
ATAN_BIAS = 5e-6
ATAN_CLIPPED_AT = 1e4
ATAN_EXACT_BELOW = 1 / 8  # From here towards 0, the series' error shrinks at least as fast as the argument.
# hicann/pypto: hypot adds this to its larger side, to keep its divisor from zero.
HYPOT_BIAS = 1e-9
# asc-devkit's documents for the Ascend 950: Exp, Ln, Sqrt and Div take a subnormal operand for zero, in float16 too.
FLUSHING = ("exp", "log", "log2", "log10", "sqrt", "divide")
# TOSA 1.1: a reciprocal may be 1 ulp off, which has the variance of four roundings. The product adds one more.
ROUNDINGS_OF_A_DIVISION = 5
# Khattak and Mikaitis's recordings (north-numerical-computing/MATLAB-tensor-core): tensor cores truncate their
# accumulator, at most once for this many products.
PRODUCTS_PER_TRUNCATION = 8
