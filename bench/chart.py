"""Draws docs/performance.svg from the table in docs/performance.md: `python -m bench.chart`."""

import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"


def ratios():
    """(label, the ratio, the goal) of each row that has both."""
    workload = ""
    for line in (DOCS / "performance.md").read_text().partition("## Losses")[0].splitlines():
        if len(cells := line.split("|")[1:-1]) == 7:
            workload = next(iter(re.findall(r"`(\w+)`", cells[0])), workload)
            if all(numbers := [re.match(r" ([\d.]+)", cell) for cell in cells[5:]]):
                yield f"{workload}: {cells[1].strip()}", *(float(each[1]) for each in numbers)


def main():
    labels, measured, goals = zip(*reversed([*ratios()]), strict=True)
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "hubbub"})
    axes = (figure := Figure((8, 4.5), layout="constrained")).subplots()
    axes.bar_label(axes.barh(labels, measured, color="#8fb8de", label="Measured"), label_type="center")
    axes.plot(goals, labels, "k|", markersize=16, label="Goal")
    axes.set_xlabel("Times less than nanobot")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
