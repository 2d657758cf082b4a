"""Measurements that need no peer: threads, `--memory`, and `INSERT INTO` against `COPY`."""

import json
import os
from pathlib import Path
from statistics import median

from racing import measure, setup
from racing.workloads import WORKLOADS, Workload

Rows = list[dict[str, str]]

SCALED = [("events", "events.csv"), ("events", "events-5x.csv"), ("lineitem", "lineitem.csv")]
IN_MEMORY = Path("/dev/shm")


def threads(binary: Path, interfaces: Path, runs: int) -> Rows:
    """Runs on one core and on all, and times the part that only one thread can do at a time.

    The process is confined to as many cores as it has threads, or its helper threads and the
    kernel's work for it would run beside a "single" thread. A virtual disk may take its own work
    out of the same cores, so the output also goes to a folder in memory.
    """
    cores = sorted(os.sched_getaffinity(0))

    def seconds(work: Workload, path: Path, count: int, parent: Path = setup.DATA) -> float:
        with measure.fresh_folder(parent) as folder:
            confined = ["taskset", "-c", ",".join(map(str, cores[:count]))]
            job = [binary, "run", path, "-o", folder / "output", *work.flags()]
            return measure.run([*confined, *job, "--threads", count]).seconds

    def framing(path: Path) -> float:
        said = measure.run([interfaces, "frame", path, "unused", "unused"]).stdout
        return float(json.loads(said)["seconds"])

    rows = []
    for name, file in SCALED:
        work, path = WORKLOADS[name], setup.dataset(file)
        measure.warm(path)
        times = [
            [
                *(
                    seconds(work, path, n, to)
                    for to in (setup.DATA, IN_MEMORY)
                    for n in (1, len(cores))
                ),
                framing(path),
                # Starting and committing, with hardly any rows.
                seconds(WORKLOADS["tiny"], setup.dataset("tiny.csv"), 1),
            ]
            for _ in range(runs)
        ]
        one, many, one_in_memory, many_in_memory, framer, fixed = map(
            median, zip(*times, strict=True)
        )
        rows.append(
            {
                "input": f"`{file}`",
                "1 thread, s": f"{one:.2f}",
                f"{len(cores)} threads, s": f"{many:.2f}",
                "speed-up": f"{one / many:.2f}x",
                "with the output in memory": f"{one_in_memory / many_in_memory:.2f}x",
                "framer": f"{framer / one:.1%}",
                "start and commit": f"{fixed / one:.1%}",
            }
        )
    return rows


def memory(binary: Path, with_tenfold: bool) -> Rows:
    """Writes `lineitem` into 5,000 partitions with `--memory 128MiB` and 256 open files."""
    query = "SELECT *, l_suppkey % 5000 AS bucket FROM input"
    flags = ["--sql", query, "--partition-by", "bucket", "--memory", "128MiB"]
    rows = []
    for name in ["lineitem.csv", "lineitem-10x.csv"] if with_tenfold else ["lineitem.csv"]:
        path = setup.dataset(name)
        measure.warm(path)
        with measure.fresh_folder() as folder:
            output = folder / "output"
            cost = measure.run([binary, "run", path, "-o", output, *flags], open_files=256)
            rows.append(
                {
                    "input": name,
                    "seconds": f"{cost.seconds:.2f}",
                    "peak MB": f"{cost.peak_bytes / 1e6:.0f}",
                    "files": str(len(measure.visible_files(output))),
                }
            )
    return rows


def insert(interfaces: Path, runs: int) -> Rows:
    """`INSERT INTO` a partwise table, and DataFusion's own `COPY`, from one table in memory."""
    path, work = setup.dataset("events.arrow"), WORKLOADS["batches"]
    expected = measure.run(setup.module("digest", work.name)).stdout
    rows = []
    for key in ["country", "store"]:
        times: dict[str, list[float]] = {"insert": [], "copy": []}
        for way in list(times) * runs:
            with measure.fresh_folder() as folder:
                output = folder / "output"
                cost = measure.run([interfaces, way, path, output, key])
                times[way].append(json.loads(cost.stdout)["seconds"])
                partitions = len(list(output.glob(f"{key}=*")))
                check = setup.module("digest", work.name, output)
                if len(times[way]) == 1 and measure.run(check).stdout != expected:
                    raise measure.Failed(f"{way} by {key} wrote the wrong rows")
        ours, theirs = median(times["insert"]), median(times["copy"])
        rows.append(
            {
                "partitions": str(partitions),
                "`INSERT INTO`, s": f"{ours:.2f}",
                "`COPY`, s": f"{theirs:.2f}",
                "speed": f"{theirs / ours:.2f}x",
            }
        )
    return rows
