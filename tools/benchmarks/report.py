"""Medians, ratios and targets, as data and as text."""

import importlib.metadata
import platform
from pathlib import Path
from statistics import median

import reelstore as rs

from .contest import OURS, Limit, Ratio, Workload


def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), OURS: rs.__version__}
    for name in Path(__file__).with_name("requirements.txt").read_text().splitlines():
        if not name.startswith("#"):
            installed = next(iter(importlib.metadata.distributions(name=name)), None)
            found[name] = installed.version if installed else "missing"
    return found


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 4):.3g}"


def judge(workload: Workload, contenders: dict[str, dict]) -> dict:
    """Adds the medians to each contender's timings, and compares ours with the targets."""
    medians = {}
    for name, result in contenders.items():
        if timings := result.get("timings"):
            result["median"] = medians[name] = {
                key: float(median(one[key] for one in timings)) for key in timings[0]
            }
    peers = [one.name for one in workload.contenders if one.is_peer and one.name in medians.keys() - {OURS}]
    fastest = max(peers, key=lambda name: medians[name]["value"], default=None)

    def check(target: Ratio | Limit | tuple[Ratio, ...]) -> dict:
        if isinstance(target, tuple):
            parts = [check(part) for part in target]
            text = "; or ".join(part["text"] for part in parts)
            verdicts = [part["met"] for part in parts]
            return {"text": text, "met": any(verdicts) or (None if None in verdicts else False), "any": parts}
        if isinstance(target, Limit):
            value = medians[OURS][target.figure]
            unit = workload.unit if target.figure == "value" else target.figure
            text = f"{_number(value)} {unit} (at most {target.most:g})"
            return {"text": text, "met": value <= target.most, "value": value, "most": target.most}
        other = target.to or fastest
        if other not in medians:
            return {"text": f"{other or 'no peer'} was not measured", "met": None}
        ratio = medians[OURS]["value"] / medians[other]["value"]
        text = f"{ratio:.2f}x {other}" + (f" (target {target.least:g}x)" if target.least else "")
        met = ratio >= target.least if target.least else None
        return {"text": text, "met": met, "ratio": ratio, "to": other, "least": target.least}

    targets = [check(target) for target in workload.targets or [Ratio(0)]] if OURS in medians else []
    return {"about": workload.about, "unit": workload.unit, "contenders": contenders, "targets": targets}


def heading(results: dict) -> str:
    parts = ("machine", "versions", "settings")
    return "\n".join(", ".join(f"{key} {value}" for key, value in results[part].items()) for part in parts)


def _verdict(target: dict) -> str:
    return {True: "met    ", False: "MISSED ", None: "       "}[target["met"]] + target["text"]


def table(name: str, result: dict) -> str:
    lines = ["", f"{name}: {result['about']} [{result['wall_seconds']:.0f} s]"]
    for contender, outcome in result["contenders"].items():
        if "median" not in outcome:
            lines += [f"  {contender:28} {state}: {reason}" for state, reason in outcome.items()]
            continue
        figures, values = dict(outcome["median"]), [timing["value"] for timing in outcome["timings"]]
        line = f"  {contender:28}{_number(figures.pop('value')):>11} {result['unit']}"
        line += f"  ({_number(min(values))} to {_number(max(values))})" if len(values) > 1 else ""
        lines.append(line + "".join(f"  {key} {_number(value)}" for key, value in figures.items()))
    return "\n".join(lines + [f"  {_verdict(target)}" for target in result["targets"]])


def summary(results: dict[str, dict]) -> str:
    lines = [
        f"{name:24}{_verdict(target)}" for name, result in results.items() for target in result["targets"]
    ]
    return "\n" + "\n".join(lines)
