"""Draws the README's chart: `python tools/benchmarks/chart.py results.json > docs/speed.svg`."""

import json
import sys
from html import escape
from pathlib import Path

ROWS = {
    "clips": "Video clips",
    "images": "Images",
    "resized-crops": "Resized crops",
    "overflow": "Larger than memory",
    "cold": "Nothing cached",
    "foreground-cold-256": "Foreground crops, cold",
    "convert-png": "Converting PNG",
    "convert-jpeg": "Converting JPEG",
    "foreground-warm-256": "Foreground crops, warm",
    "gather": "Images as stored",
    "small": "Tiny samples",
}
WIDTH, LEFT, LONGEST, TOP, PITCH = 760, 180, 340, 48, 26


def ratio(workload: dict) -> tuple[float, str]:
    """Ours over the fastest peer, and that peer's name."""
    rates = {name: one["median"]["value"] for name, one in workload["contenders"].items() if "median" in one}
    peer = max((name for name in rates if not name.startswith(("reelstore", "disk"))), key=rates.__getitem__)
    return rates["reelstore"] / rates[peer], peer


def chart(workloads: dict) -> str:
    rows = sorted(((*ratio(workloads[name]), label) for name, label in ROWS.items()), reverse=True)
    scale, height = LONGEST / rows[0][0], TOP + PITCH * len(rows) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="24" font-size="15" font-weight="bold">Speed beside the fastest peer</text>',
    ]
    for number, (times, peer, label) in enumerate(rows):
        y, end = TOP + number * PITCH, LEFT + times * scale
        parts += [
            f'<text x="{LEFT - 10}" y="{y + 13}" text-anchor="end">{label}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{end - LEFT:.1f}" height="18" fill="#2f6fb5"/>',
            f'<text x="{end + 6:.1f}" y="{y + 13}">{times:.1f}x {escape(peer)}</text>',
        ]
    return "\n".join([*parts, "</svg>"])


if __name__ == "__main__":
    print(chart(json.loads(Path(sys.argv[1]).read_text())["workloads"]))
