"""What happened to a run: its attempts, its ranks' ends, and the marks on its curves."""

import re
from typing import Any

from .._cache.snapshot import Snapshot

Attempt = dict[str, Any]

_MOST_ATTEMPTS = 50
_MOST_EVENTS = 100
_MOST_LIFELINES = 64


def attempts_told(
    attempts: list[Attempt], snapshot: Snapshot, redone: list[Any], origin: float
) -> list[dict[str, Any]]:
    told, mains = [], {stint.attempt: stint for stint in snapshot.stints}
    for attempt in attempts[-_MOST_ATTEMPTS:]:
        number, main = attempt["attempt"], mains.get(attempt["attempt"])
        start = attempt.get("started") or origin
        lost = [(end - begin, steps) for own, begin, end, steps in redone if own == number]
        findings = attempt.get("findings", [])
        told.append(
            {
                "attempt": number,
                "outcome": attempt["outcome"],
                "from": start - origin,
                "to": (attempt.get("ended") or max(start, main.last_time if main else 0)) - origin,
                "steps": main and [main.first_step, main.last_step],
                "lostSeconds": sum(seconds for seconds, _ in lost),
                "lostSteps": sum(steps for _, steps in lost),
                "findings": [finding["text"] for finding in findings[:3]],
            }
        )
    return told


def events_of(attempts: list[Attempt], snapshot: Snapshot) -> list[dict[str, Any]]:
    """Each has the `prefix` of the curves that it belongs on."""
    starts = [stint for stint in snapshot.stints if stint.attempt > 0][-_MOST_EVENTS:]
    events = [
        ("attempt", series, step, f"attempt {attempt}", f"Attempt {attempt} began at step {step}.")
        for attempt, _, series, step, *_ in starts
    ]
    events += [
        ("rewind", series, first, "rewind", f"The job went back from step {last} to {first}.")
        for series, _, first, last in snapshot.facts["rewinds"][-_MOST_EVENTS:]
        if not any((start.series, start.first_step) == (series, first) for start in starts)
    ]
    found = [(attempt, one) for attempt in attempts for one in attempt.get("findings", [])]
    for attempt, finding in found[-_MOST_EVENTS:]:
        ranks = finding["ranks"]
        label = f"{finding['kind']}: " + (
            f"rank {ranks[0]}" if len(ranks) == 1 else f"{len(ranks)} ranks"
        )
        places = _places_of(finding, attempt, snapshot).items()
        events += [("finding", series, step, label, finding["text"]) for series, step in places]
    return [
        {
            "kind": kind,
            "prefix": snapshot.prefix_of(series),
            "step": step,
            "label": label,
            "text": text,
        }
        for kind, series, step, label, text in events
    ]


def lifelines_of(attempts: list[Attempt], origin: float) -> list[dict[str, Any]]:
    """Of many ranks, those that a finding names come first, and then those that have failed."""
    lines = []
    for attempt in attempts[-20:]:
        faults = [finding for finding in attempt.get("findings", []) if finding.get("fault")]
        blamed = {rank for finding in faults for rank in finding["ranks"]}
        seats = sorted(
            enumerate(attempt.get("ranks", [])),
            key=lambda entry: (entry[0] not in blamed, "failure" not in entry[1]),
        )
        start = attempt.get("started") or origin
        for rank, seat in seats[:_MOST_LIFELINES]:
            end = seat.get("last_call_time") or attempt.get("ended") or start
            words = (seat.get("host"), seat.get("failure") or seat["state"], seat.get("last_call"))
            lines.append(
                {
                    "rank": rank,
                    "from": round(start - origin, 2),
                    "to": round(max(start, end) - origin, 2),
                    "kind": "blamed"
                    if rank in blamed
                    else "failed"
                    if "failure" in seat
                    else "sound",
                    "text": f"Attempt {attempt['attempt']}, rank {rank}: "
                    + "; ".join(word[:200] for word in words if word),
                }
            )
    return lines


def _places_of(finding: dict[str, Any], attempt: Attempt, snapshot: Snapshot) -> dict[int, int]:
    """A step for each series in which it happened."""
    step, phases = finding.get("step"), [phase for phase, _ in snapshot.facts["series"]]
    if step is None:
        return {}
    named = re.search(rf'at step {step} of phase "(.*?)", on ', finding["text"])
    if named and named[1] in phases:
        return {series: step for series, phase in enumerate(phases) if phase == named[1]}
    stints = [stint for stint in snapshot.stints if stint.attempt == attempt["attempt"]]
    if not stints:
        return {}
    main = stints[-1].series
    # A finding on a rank has the furthest of its steps, which may be of any phase.
    seats = attempt.get("ranks", [])[finding["ranks"][0] :]
    last_steps = seats[0].get("last_steps", {}) if seats else {}
    if step != max(last_steps.values(), default=None):
        return {main: step}
    newest = max(stints, key=lambda stint: stint.last_time).series
    return {one: last_steps[phases[one]] for one in (main, newest) if phases[one] in last_steps}
