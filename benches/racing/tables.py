"""Measurements of a table's upkeep: what its age costs, and `compact`."""

import json
import os
import shutil
from pathlib import Path
from statistics import median

from racing import measure, setup
from racing.limits import Rows

MEMORY = "256MiB"


def reported_seconds(command: list[str] | list[object]) -> float:
    return float(json.loads(measure.run(command).stdout)["seconds"])


def planning(task: str, table_format: str, path: Path) -> str:
    return f"{reported_seconds(setup.module('table_peers', task, table_format, path)) * 1000:.1f}"


def commits(binary: Path, interfaces: Path) -> Rows:
    """Each commit adds one file of 100 rows, and each hundredth starts a new partition."""
    rows = []
    for table_format in ("delta", "iceberg"):
        for count in (100, 5000):
            source = setup.dataset(f"commits-{count}.arrow")
            with measure.fresh_folder() as folder:
                path = folder / "output"
                write = [interfaces, "commits", source, path, "hour", table_format, count]
                row = {"table": table_format, "commits": str(count)}
                row["a commit, ms"] = f"{reported_seconds(write) * 10:.1f}"
                row["planning one partition, ms"] = planning("plan-partition", table_format, path)
                row["planning all files, ms"] = planning("plan", table_format, path)
                measure.run([binary, "compact", path])
                row["the same after `compact`, ms"] = planning("plan", table_format, path)
                rows.append(row)
    return rows


def compact(binary: Path, interfaces: Path, runs: int) -> Rows:
    """Merges the 10,000 files of `events` in 250 commits. Each run gets a copy, at one path."""
    source, rows = setup.dataset("events.arrow"), []
    for table_format, work in [("delta", "delta"), ("iceberg", "iceberg"), ("hive", "events")]:
        expected = measure.run(setup.module("digest", work)).stdout
        with measure.fresh_folder() as folder:
            path, original = folder / "output", folder / "original"
            measure.run([interfaces, "commits", source, path, "country", table_format, 250])
            before = len(list(path.rename(original).rglob("part-*.parquet")))
            costs: dict[str, list[tuple[float, int]]] = {"partwise": []}
            costs |= {"delta-rs": []} if table_format == "delta" else {}
            for run, entrant in enumerate(list(costs) * runs):
                shutil.copytree(original, path, copy_function=shutil.copy2)
                os.sync()
                if entrant == "partwise":
                    cost = measure.run([binary, "compact", path, "--memory", MEMORY])
                    costs[entrant].append((cost.seconds, cost.peak_bytes))
                else:
                    cost = measure.run(setup.module("table_peers", "optimize", "delta", path))
                    costs[entrant].append((json.loads(cost.stdout)["seconds"], cost.peak_bytes))
                check = setup.module("digest", work, path)
                if run < len(costs) and measure.run(check).stdout != expected:
                    raise measure.Failed(f"{entrant} compacted {table_format} to the wrong rows")
                path.rename(folder / f"run-{run}")
            for entrant, measured in costs.items():
                seconds, peak = map(median, zip(*measured, strict=True))
                row = {"table": table_format, "files": str(before), "compacted by": entrant}
                rows.append(row | {"seconds": f"{seconds:.2f}", "peak MB": f"{peak / 1e6:.0f}"})
    return rows
