"""The goldens of plain scripts. Beside each one, a hidden case's folder holds its formula and its allowance."""
