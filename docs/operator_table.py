"""Rewrites the table at the end of operators.md from the code. A test fails if the two differ."""

from pathlib import Path

from goldenctl.frontends.operators import builtin_operators
from goldenctl.report.listings import operator_data

PAGE = Path(__file__).with_name("operators.md")
START = "<!-- `make docs` writes everything below. -->\n"


def current_page():
    rows = ["| `op` | Inputs | Outputs | Parameters | Result |", "|---|---|---|---|---|"]
    for op in map(operator_data, dict.fromkeys(builtin_operators().values())):
        lists = ([op["name"], *op["aliases"]], op["inputs"], op["outputs"], op["parameters"])
        cells = [" ".join(f"`{word}`" for word in words) for words in lists]
        rows.append("| " + " | ".join([*cells, op["summary"].replace("*", "·")]) + " |")
    return PAGE.read_text(encoding="utf-8").partition(START)[0] + START + "\n" + "\n".join(rows) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
