"""Running a kernel on many variants of one case, and shrinking the first that fails."""
