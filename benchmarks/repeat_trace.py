"""Makes a trace as long as if its program had run on: repeat_trace.py IN.json.gz OUT MEGABYTES"""

import gzip
import itertools
import json
import sys
from pathlib import Path
from typing import Any

_ID_STRIDE = 10**8
_IDS = ("id", "correlation", "External id", "Ev Idx", "Sequence number", "wait_on_cuda_event_record_corr_id")
_STEP = "ProfilerStep#"


def _later(event: dict[str, Any], repeat: int, period_us: int, steps: int) -> dict[str, Any]:
    def renumbered(fields: dict[str, Any]) -> dict[str, Any]:
        known = (name for name in _IDS if isinstance(fields.get(name), int) and fields[name] > 0)
        return fields | {name: fields[name] + repeat * _ID_STRIDE for name in known}

    moved = renumbered(event) | {"ts": round(event["ts"] + repeat * period_us, 3)}
    if "args" in event:
        moved["args"] = renumbered(event["args"])
    if event["name"].startswith(_STEP):
        moved["name"] = f"{_STEP}{int(event['name'].removeprefix(_STEP)) + repeat * steps}"
    return moved


def main(source: Path, target: Path, megabytes: float) -> None:
    trace = json.loads(gzip.decompress(source.read_bytes()))
    everything = trace.pop("traceEvents")
    # Only spans and the arrows between them repeat, and not the profiler's own span around them all.
    repeats = [event["ph"] in "Xsf" and event.get("cat") != "Trace" for event in everything]
    events = list(itertools.compress(everything, repeats))
    period_us = round(max(e["ts"] + e.get("dur", 0) for e in events) - min(e["ts"] for e in events)) + 1000
    steps = len({event["name"] for event in events if event["name"].startswith(_STEP)})
    once = [event for event, is_repeated in zip(everything, repeats, strict=True) if not is_repeated]
    with target.open("w", encoding="ascii") as file:
        size = file.write(json.dumps({**trace, "traceEvents": once}).removesuffix("]}"))
        for repeat in itertools.count():
            if size >= megabytes * 1e6:
                break
            size += sum(file.write(",\n" + json.dumps(_later(e, repeat, period_us, steps))) for e in events)
        file.write("]}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]))
