"""The results of a race, as JSON, Markdown tables and a chart."""

import json
from dataclasses import asdict, dataclass, field
from html import escape
from pathlib import Path
from statistics import median

from racing.workloads import ENGINES, LIBRARIES, WORKLOADS


@dataclass
class Entry:
    """What one entrant did on one workload."""

    runs: list[float] = field(default_factory=list)
    peaks: list[int] = field(default_factory=list)
    output_bytes: int = 0
    files: int = 0
    agrees: bool | None = None
    version: str = ""
    error: str = ""

    @property
    def counts(self) -> bool:
        """Whether it finished, with no wrong answer."""
        return bool(self.runs) and not self.error and self.agrees is not False

    @property
    def seconds(self) -> float:
        return median(self.runs)

    @property
    def peak_bytes(self) -> float:
        return median(self.peaks)


@dataclass
class Results:
    machine: str = ""
    workloads: dict[str, dict[str, Entry]] = field(default_factory=dict)
    checks: dict[str, list[dict[str, str]]] = field(default_factory=dict)


def load(folder: Path) -> Results:
    if not (folder / "results.json").exists():
        return Results()
    results = Results(**(saved := json.loads((folder / "results.json").read_text())))
    for workload, entries in saved["workloads"].items():
        results.workloads[workload] = {name: Entry(**entry) for name, entry in entries.items()}
    return results


def save(results: Results, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(json.dumps(asdict(results), indent=1) + "\n")
    (folder / "results.md").write_text(markdown(results))
    (folder / "results.svg").write_text(chart(results))


def table(rows: list[dict[str, str]]) -> str:
    if not rows:
        return ""
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def contests(results: Results) -> list[tuple[str, Entry, dict[str, Entry]]]:
    """Each workload that partwise and a peer both got right: its name, our entry and theirs."""
    found = []
    for name, entries in results.workloads.items():
        peers = {p: e for p, e in entries.items() if p in LIBRARIES + ENGINES and e.counts}
        if peers and entries.get("partwise", Entry()).counts:
            found.append((name, entries["partwise"], peers))
    return found


def fastest(peers: dict[str, Entry]) -> tuple[str, float]:
    return min(((peer, entry.seconds) for peer, entry in peers.items()), key=lambda pair: pair[1])


def megabytes(count: float) -> str:
    return f"{count / 1e6:.{0 if count >= 1e7 else 2}f}"


def summary(name: str, ours: Entry, peers: dict[str, Entry]) -> dict[str, str]:
    peer, seconds = fastest(peers)
    leanest = min(entry.peak_bytes for entry in peers.values())
    smallest = min(entry.output_bytes for entry in peers.values())
    return {
        "workload": f"`{name}`",
        "job": WORKLOADS[name].about,
        "partwise, s": f"{ours.seconds:.3g}",
        "fastest peer, s": f"{seconds:.3g} ({peer})",
        "speed": f"**{seconds / ours.seconds:.2f}x**",
        "peak MB (leanest peer)": f"{megabytes(ours.peak_bytes)} ({megabytes(leanest)})",
        "output MB (smallest peer)": f"{megabytes(ours.output_bytes)} ({megabytes(smallest)})",
    }


def detail(workload: str, name: str, entry: Entry) -> dict[str, str]:
    verdict = {True: "right", False: "WRONG", None: "not checked"}[entry.agrees]
    return {
        "workload": f"`{workload}`",
        "entrant": f"{name} {entry.version}".strip(),
        "seconds": f"{entry.seconds:.3g}" if entry.runs else "",
        "runs": str(len(entry.runs)),
        "peak MB": megabytes(entry.peak_bytes) if entry.runs else "",
        "output MB": megabytes(entry.output_bytes),
        "files": str(entry.files),
        "rows": "FAILED" if entry.error else verdict,
    }


def markdown(results: Results) -> str:
    details = [
        detail(workload, name, entry)
        for workload, entries in results.workloads.items()
        for name, entry in entries.items()
    ]
    tables = [[summary(*contest) for contest in contests(results)], details]
    parts = [f"Medians, on {results.machine}.\n", *map(table, [*tables, *results.checks.values()])]
    return "\n".join(filter(None, parts))


def chart(results: Results) -> str:
    """A bar for each workload: partwise's speed as a multiple of the fastest peer's."""
    bars = [(name, ours.seconds, *fastest(peers)) for name, ours, peers in contests(results)]
    left, span, top, step = 100, 440, 56, 24
    bottom = top + step * len(bars)
    widest = max([2.0, *(theirs / ours for _, ours, _, theirs in bars)])

    def text(x: float, y: float, words: str, style: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'

    title = f"Speed of partwise over the fastest peer, on {results.machine}"
    shapes = [text(12, 22, title, 'font-weight="bold"')]
    for multiple in (1, 2):
        x = left + span * multiple / widest
        shapes.append(f'<path d="M{x:.0f} {top - 6}V{bottom}" stroke="#999"/>')
        shapes.append(text(x, top - 10, f"{multiple}x", 'text-anchor="middle" fill="#666"'))
    for index, (name, ours, peer, theirs) in enumerate(bars):
        y, width = top + step * index, span * theirs / ours / widest
        shapes += [
            text(left - 8, y + 13, name, 'text-anchor="end"'),
            f'<rect x="{left}" y="{y}" width="{width:.0f}" height="17" fill="#2a6fb0"/>',
            text(left + span + 12, y + 13, f"{theirs / ours:.1f}x", 'font-weight="bold"'),
            text(left + span + 56, y + 13, f"{ours:.3g} s; {peer} {theirs:.3g} s", 'fill="#666"'),
        ]
    frame = f'width="800" height="{bottom + 10}" font-family="sans-serif" font-size="13"'
    paper = '<rect width="100%" height="100%" fill="white"/>'
    body = "\n".join([paper, *shapes])
    return f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>\n{body}\n</svg>\n'
