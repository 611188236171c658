"""Number formats, rounding, layouts and tensor files."""
