"""Turns `cases.toml` into `Case` values, and selects them by gtest filters."""
