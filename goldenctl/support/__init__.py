"""Services that several packages use, and that know nothing of formulas."""
