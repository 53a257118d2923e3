"""Draws a query's result: the first column along the axis, and one series for each other column."""

import re
import textwrap
import warnings
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from cycler import cycler
from exports import Records
from grids import BadInput
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from tables import plain

Series = dict[str, list[float]]
MAX_BARS = 60
MAX_SLICES = 8
COLOURS = ["#2563a8", "#e8833a", "#2a9d8f", "#c8475b", "#7b61b3", "#c9a227", "#5bb0dc", "#6b7280"]
_CJK_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Noto Sans SC",
    "Source Han Sans SC",
    "WenQuanYi Zen Hei",
    "WenQuanYi Micro Hei",
    "PingFang SC",
    "Hiragino Sans GB",
    "Microsoft YaHei",
    "Droid Sans Fallback",
)


def use_style() -> None:
    """Also for charts that are drawn by hand."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    matplotlib.rc("font", family=["DejaVu Sans", *[name for name in _CJK_FONTS if name in installed][:1]], size=12)
    matplotlib.rc("text", parse_math=False, color="#1f2937")  # two dollar signs are not a formula
    matplotlib.rc("axes", axisbelow=True, edgecolor="#9ca3af", labelcolor="#4b5563")
    matplotlib.rc("axes.spines", top=False, right=False)
    for axis in ("xtick", "ytick"):
        matplotlib.rc(axis, color="#9ca3af", labelcolor="#4b5563")
    matplotlib.rc("date", converter="concise")
    matplotlib.rc("grid", color="#e5e7eb")
    matplotlib.rc("figure.constrained_layout", h_pad=0.12, w_pad=0.2)
    matplotlib.rc("legend", frameon=False)
    matplotlib.rc("axes", prop_cycle=cycler(color=COLOURS))


def _figure(value: float) -> str:
    if np.isnan(value):
        return ""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.5g}"


def _tick(value: float, _: object) -> str:
    return f"{round(value, 10) + 0:,.12g}"


def _wrapped(text: str, columns: int) -> str:
    wide = len(text.encode("gb18030")) / max(1, len(text))  # two bytes for each wide character
    return textwrap.fill(text, int(columns / max(1, wide)), max_lines=3, placeholder="…")


def _series(names: Sequence[str], rows: Records) -> tuple[list[Any], Series]:
    if len(names) == 3 and any(isinstance(row[1], str) for row in rows):  # label, group, value
        cells = {(label, plain(group)): value for label, group, value in rows}
        if len(cells) < len(rows):
            raise BadInput(f"Some pairs of {names[0]} and {names[1]} repeat. GROUP BY both.")
        labels, groups = (list(dict.fromkeys(part)) for part in zip(*cells, strict=True))
        names, rows = [names[0], *groups[:9]], [[x, *(cells.get((x, group)) for group in groups[:9])] for x in labels]
    if not 1 < len(names) <= len(COLOURS) + 1:
        raise BadInput(f"Select a label column and 1 to {len(COLOURS)} series of numbers.")
    first, *columns = zip(*rows, strict=True)
    for name, column in zip(names[1:], columns, strict=True):
        if any(isinstance(cell, str) for cell in column):
            raise BadInput(f"Column {name!r} is not numbers. Select the label first, and then numbers.")
    if all(cell is None for column in columns for cell in column):
        raise BadInput("The query gave no numbers to draw.")
    return list(first), {n: [np.nan if c is None else c for c in cs] for n, cs in zip(names[1:], columns, strict=True)}


def _bars(axes: Axes, labels: list[Any], series: Series, stacked: bool, sideways: bool) -> list[Any]:
    if len(labels) > MAX_BARS:
        raise BadInput(f"{len(labels)} bars cannot be read. Use GROUP BY or LIMIT {MAX_BARS}, or --kind line.")
    places, handles = np.arange(len(labels)), []
    width = 0.72 if stacked else 0.72 / len(series)
    above, below = np.zeros(len(labels)), np.zeros(len(labels))
    for index, numbers in enumerate(map(np.array, series.values())):
        shift = 0 if stacked else (index - (len(series) - 1) / 2) * width
        draw: Any = axes.barh if sideways else axes.bar
        handles.append(draw(places + shift, numbers, width, np.where(numbers < 0, below, above * (numbers > 0))))
        if stacked:
            above, below = above + np.fmax(numbers, 0), below + np.fmin(numbers, 0)
        elif len(labels) * len(series) <= (30 if sideways else 12):
            axes.bar_label(handles[-1], list(map(_figure, numbers)), padding=3, fontsize=10)
    (axes.yaxis if sideways else axes.xaxis).set_ticks(places, [_wrapped(plain(x) or "(empty)", 30) for x in labels])
    axes.tick_params("y" if sideways else "x", length=0)
    axes.margins(*(0.12, 0.02) if sideways else (0.04, 0.08))
    if sideways:
        axes.invert_yaxis()
    return handles


def _points(axes: Axes, labels: list[Any], series: Series, joined: bool) -> list[Any]:
    if all(re.fullmatch(r"\d{4}-\d\d-\d\d( .*)?", str(label)) for label in labels):
        labels = [datetime.fromisoformat(label) for label in labels]
    elif any(isinstance(label, str) for label in labels):
        step = len(labels) // 9 + 1
        axes.set_xticks(range(0, len(labels), step), [_wrapped(plain(x), 12) for x in labels[::step]])
        labels = list(range(len(labels)))
    else:
        labels = [np.nan if label is None else label for label in labels]
        axes.xaxis.set_major_locator(ticker.MaxNLocator(8, integer=True))
        axes.ticklabel_format(axis="x", style="plain", useOffset=False)
    order = np.argsort(labels, kind="stable")
    style = ("-o" if len(labels) <= 40 else "-") if joined else "o"
    alpha = 1 if joined or len(labels) < 200 else 0.3
    return [
        axes.plot(np.array(labels)[order], np.array(ys)[order], style, ms=5, lw=2, alpha=alpha)[0]
        for ys in series.values()
    ]


def _pie(axes: Axes, labels: list[Any], series: Series) -> None:
    numbers, *others = series.values()
    if others or len(labels) > MAX_SLICES or not all(n >= 0 for n in numbers) or not (total := sum(numbers)):
        raise BadInput(f"A pie needs one series of at most {MAX_SLICES} positive numbers. Use --kind bar.")
    wedges = axes.pie(numbers, startangle=90, counterclock=False, wedgeprops={"width": 0.42, "edgecolor": "white"})[0]
    texts = [f"{_wrapped(plain(label), 30)}  {n / total:.1%}" for label, n in zip(labels, numbers, strict=True)]
    axes.legend(wedges, texts, loc="center left", bbox_to_anchor=(1, 0.5), labelspacing=1)


def draw(path: Path, names: Sequence[str], rows: Records, kind: str, title: str, unit: str) -> None:
    if not rows:
        raise BadInput("The query gave no rows to draw.")
    use_style()
    figure = Figure((9, 5.4), dpi=160, layout="constrained")
    axes = figure.subplots()
    handles: list[Any] = []
    if kind == "histogram":
        _, series = _series(["", *names], [[0, *row] for row in rows])
        handles = [axes.hist(numbers, 30, alpha=0.8, edgecolor="white")[2][0] for numbers in series.values()]  # type: ignore[index]
        axes.set(xlabel=unit or names[0], ylabel="Count")
        axes.yaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        axes.grid(axis="y")
    else:
        labels, series = _series(names, rows)
        sideways = False
        if kind == "pie":
            _pie(axes, labels, series)
        elif kind in ("line", "scatter"):
            handles = _points(axes, labels, series, kind == "line")
            axes.set_xlabel(names[0])
        else:
            sideways = len(labels) * (1 + max(len(plain(label).encode("gb18030")) for label in labels)) > 75
            handles = _bars(axes, labels, series, kind == "stacked", sideways)
            figure.set_figheight(max(5.4, 1.5 + 0.32 * len(labels) * sideways))
        if kind != "pie":
            scale = axes.xaxis if sideways else axes.yaxis
            scale.set_label_text(unit or (names[-1] if len(series) == 1 or names[-1] not in series else ""))
            scale.set_major_formatter(_tick)
            scale.grid(True)
    if len(handles) > 1:
        figure.legend(handles, list(series), loc="outside lower center", ncols=4)
    figure.suptitle(_wrapped(title, 66), x=0.022, ha="left", size=16)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure.savefig(path)
    if codes := {int(code) for warning in caught for code in re.findall(r"^Glyph (\d+)", str(warning.message))}:
        path.unlink()
        raise BadInput(
            f"No installed font has {''.join(map(chr, sorted(codes)))[:20]}, so no chart was saved. For Chinese, "
            "Japanese or Korean an admin can install fonts-noto-cjk. Until then, use Latin labels and say why."
        )
