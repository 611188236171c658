"""`cases.toml` becomes `Case` values, and gtest filters select them."""
