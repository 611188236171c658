"""The front end for whole scripts. A script runs once, on real arrays, and its formulas are recorded beside that run.

So the script writes its own bytes, and does nothing twice. What cannot be recorded costs only the derived verdict.
"""
