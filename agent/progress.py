"""Notices a turn that goes round in circles, and says what a turn has done."""

from collections import Counter
from collections.abc import Sequence

from agent.transcript import Call, Row, calls_in

LONGEST_CYCLE = 4
_LINES = 12


def steps_in(rows: Sequence[Row]) -> int:
    return sum(row.role == "assistant" for row in rows)


def repeats(rows: Sequence[Row]) -> int:
    """How many times in a row the latest steps have made the same calls and got the same results."""
    results = {call["id"]: result and result.body["text"] for call, result in calls_in(rows)}
    steps: list[object] = []
    for row in rows:
        if row.role == "user" and "overheard" not in row.body:
            steps.clear()
        elif "calls" in row.body:
            steps.append([(call["name"], call["args"], results[call["id"]]) for call in row.body["calls"]])
    most = 1
    for length in range(1, min(LONGEST_CYCLE, len(steps) // 2) + 1):
        times = 1
        while steps[-(times + 1) * length : -times * length] == steps[-length:]:
            times += 1
        most = max(most, times)
    return most


def account(rows: Sequence[Row]) -> str:
    """A Markdown list of the latest calls, with no words of its own, so that it suits any language."""
    done = Counter(
        f"{'✓' if result and 'failed' not in result.body else '✗'} `{_label(call)}`" for call, result in calls_in(rows)
    )
    lines = [f"- {label}" + (f" ×{times}" if times > 1 else "") for label, times in done.items()]
    if len(lines) > _LINES:
        lines[:-_LINES] = [f"- … +{len(lines) - _LINES}"]
    return "\n".join(lines)


def _label(call: Call) -> str:
    subject = call["args"].get("path") or next(iter(call["args"].values()), "")
    subject = ", ".join(map(str, subject)) if isinstance(subject, list) else str(subject)
    return " ".join([call["name"], *subject[:80].replace("`", "'").split()])
