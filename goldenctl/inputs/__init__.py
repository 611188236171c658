"""Makes inputs that show bugs: values of each regime where they suit the formula, and poison where it reads nothing."""
