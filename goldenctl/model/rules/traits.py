"""The properties by which passes over a graph tell primitives apart. Each is a set of primitives' names.

A primitive joins its sets where its rule is registered, so no other module lists primitives for these properties.
"""

Trait = set[str]

CONVERSIONS: Trait = set()  # Give a float another format, in a way that a kernel may skip.
ROUNDINGS: Trait = set()  # Are a rounding to a float format that a kernel may make, and nothing else.
CASTS: Trait = set()  # Are either of those two.
MARKS: Trait = set()  # Hand on their first operand's values, and change only what is known of its error.
ROUNDED: Trait = set()  # Compute a new value, which a kernel rounds.
SUMS: Trait = set()  # Add up many terms.
ACCUMULATIONS: Trait = set()  # Add or multiply many terms in an accumulator.
SMOOTH: Trait = set()  # Take slightly other floats to a slightly other result, with no kink.
KINKS: Trait = set()  # Pick one of several values, so that the result's slope jumps.
JUMPS: Trait = set()  # Round to a coarse grid, so that the result itself jumps. They keep their operand's order.
MEASURED: Trait = set()  # Call a library, so that their error is measured and `check` cannot run them.
