"""Measurements that need no peer: threads, `--memory`, and `INSERT INTO` against `COPY`."""

import json
import os
from pathlib import Path
from statistics import median

from racing import measure, setup
from racing.workloads import WORKLOADS

Rows = list[dict[str, str]]


def threads(binary: Path, runs: int) -> Rows:
    """Runs on 1, 2, 4... cores.

    The process is confined to as many cores as it has threads, or its helper threads and the
    kernel's work for it would run beside a "single" thread.
    """
    cores = sorted(os.sched_getaffinity(0))
    counts = sorted({len(cores), *(2**power for power in range(len(cores).bit_length()))})
    rows = []
    for work in map(WORKLOADS.__getitem__, ["events", "lineitem", "flat"]):
        measure.warm(setup.dataset(work.input))
        times: dict[int, list[float]] = {count: [] for count in counts}
        for count in counts * runs:
            with measure.fresh_folder() as folder:
                confined = ["taskset", "-c", ",".join(map(str, cores[:count]))]
                job = [binary, "run", work.path, "-o", folder / "output", *work.flags()]
                times[count].append(measure.run([*confined, *job, "--threads", count]).seconds)
        for count in counts:
            speedup = median(times[1]) / median(times[count])
            # Amdahl's law, solved for the share that did not speed up.
            serial = f"{(count / speedup - 1) / (count - 1):.1%}" if count > 1 else ""
            rows.append(
                {
                    "workload": work.name,
                    "threads": str(count),
                    "seconds": f"{median(times[count]):.2f}",
                    "speed-up": f"{speedup:.2f}x",
                    "serial share": serial,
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
