"""Inputs that show bugs: values of each regime, put where they suit the formula, and poison where it reads nothing."""
