"""Measures streams: what checkpoints cost, how soon a row shows, and what idling and age cost."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median, quantiles

from racing import measure, report, setup
from racing.follow import Follower
from racing.limits import Rows


def checkpoints(options: argparse.Namespace) -> Rows:
    """Five times the events through stdin, with a checkpoint each second, and with hardly any."""
    path = setup.dataset("events-5x.csv")
    measure.warm(path)
    times: dict[str, list[float]] = {"1h": [], "1s": []}
    for interval in list(times) * options.runs:
        with measure.fresh_folder() as folder:
            job = [options.binary, "run", "-", "-o", folder / "output", "--partition-by", "country"]
            cost = measure.run([*job, "--checkpoint-interval", interval], stdin=path)
            times[interval].append(cost.seconds)
    return [
        {
            "checkpoint interval": interval,
            "seconds": f"{median(runs):.2f}",
            "throughput lost": f"{1 - median(times['1h']) / median(runs):.1%}",
        }
        for interval, runs in times.items()
    ]


def rows_by_part(folder: Path) -> list[tuple[str, int]]:
    query = f"SELECT parse_filename(filename), id FROM '{folder}/*.parquet'"
    script = "import duckdb, json, sys; print(json.dumps(duckdb.sql(sys.argv[1]).fetchall()))"
    rows = json.loads(measure.run([setup.python(), "-c", script, query]).stdout)
    return [(name, row) for name, row in rows]


def latency(options: argparse.Namespace) -> Rows:
    """The time from a row's arrival until a reader can list its part, with 100 ms checkpoints."""
    results = []
    for arrival, add in [("appended line", Follower.append_row), ("new file", Follower.add_file)]:
        with measure.fresh_folder() as folder:
            kept = folder / "kept"
            kept.mkdir()
            written: dict[int, float] = {}
            shown: dict[str, float] = {}
            with Follower(options.binary, folder, "--checkpoint-interval", "100ms") as job:
                job.await_part()
                last = time.perf_counter() + options.seconds
                while (now := time.perf_counter()) < last + 2:
                    if now < last:
                        written[job.rows] = now
                        add(job)
                    shown |= dict.fromkeys(job.take_parts(kept), time.perf_counter())
                    time.sleep(0.005)
            delays = [shown[part] - written[row] for part, row in rows_by_part(kept)]
        if len(delays) != len(written):
            raise measure.Failed(f"{len(delays)} of {len(written)} rows showed within 2 s")
        percentiles = quantiles(delays, n=100)
        results.append(
            {
                "arrival": arrival,
                "rows": str(len(delays)),
                "median, ms": f"{percentiles[49] * 1000:.0f}",
                "99th percentile, ms": f"{percentiles[98] * 1000:.0f}",
            }
        )
    return results


def idle(options: argparse.Namespace) -> Rows:
    results = []
    for interval in ["1m", "100ms"]:
        with (
            measure.fresh_folder() as folder,
            Follower(options.binary, folder, "--checkpoint-interval", interval) as job,
        ):
            job.await_part()
            share = job.idle_share(options.seconds)
        results.append({"checkpoint interval": interval, "share of a core, idle": f"{share:.2%}"})
    return results


def grow(job: Follower, files: int, checkpoints: int) -> None:
    while job.files < files:
        job.add_file()
    job.catch_up()
    while job.status()[0] < checkpoints:
        for _ in range(200):
            job.append_row()
            time.sleep(0.002)
        job.take_parts()
    job.catch_up()


def age(options: argparse.Namespace) -> Rows:
    """One job when young and when old. All the files that it has read stay where they are."""
    results = []
    with measure.fresh_folder() as folder:
        job = Follower(options.binary, folder)
        for files, checkpoints in [(1000, 100), (options.files, options.checkpoints)]:
            job.flags = ("--checkpoint-interval", "1ms")
            with job:
                grow(job, files, checkpoints)
                cpu, delays = job.cpu_seconds(), []
                for _ in range(20):
                    job.append_row()
                    delays.append(job.await_part())
                cpu = (job.cpu_seconds() - cpu) / len(delays)
                number = job.status()[0]
            job.append_row()
            job.flags = ()
            with job:
                restart = job.await_part()
                share = job.idle_share(options.seconds / 2)
            state = [f for f in (job.output / "_partwise").rglob("*") if f.is_file()]
            results.append(
                {
                    "files": str(job.files),
                    "checkpoints": str(number),
                    "line to part, ms": f"{median(delays) * 1000:.0f}",
                    "CPU a checkpoint, ms": f"{cpu * 1000:.1f}",
                    "restart to first part, ms": f"{restart * 1000:.0f}",
                    "idle": f"{share:.2%}",
                    "state, kB": f"{sum(file.stat().st_size for file in state) / 1000:.0f}",
                    "state files": str(len(state)),
                }
            )
    return results


MEASUREMENTS = {each.__name__: each for each in [checkpoints, latency, idle, age]}


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/streams", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="MEASUREMENT", help=f"{', '.join(MEASUREMENTS)} (all)")
    add("--binary", type=Path, help="the partwise command to measure, in place of building one")
    add("--runs", type=int, default=3, help="runs to take the median of (%(default)s)")
    add("--seconds", type=float, default=10, help="how long to watch a stream (%(default)s)")
    add("--files", type=int, default=100_000, help="that an old job has read (%(default)s)")
    add("--checkpoints", type=int, default=10_000, help="that an old job has taken (%(default)s)")
    options = parser.parse_args()
    if unknown := set(options.names) - set(MEASUREMENTS):
        parser.error(f"{', '.join(sorted(unknown))}: choose from {', '.join(MEASUREMENTS)}")
    options.binary = options.binary or setup.build("bin", "partwise")
    for name in options.names or MEASUREMENTS:
        print(report.table(MEASUREMENTS[name](options)), flush=True)


if __name__ == "__main__":
    try:
        main()
    except (measure.Failed, subprocess.CalledProcessError) as failure:
        sys.exit(f"error: {failure}")
