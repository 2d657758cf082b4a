"""Races partwise against its peers, each in turn and in a fresh process.

partwise is timed as a whole process, with default settings and fsync on. A peer is timed on its
query alone, and does not sync. Inputs and peers are kept under ~/.cache, and are made on first use.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median

from racing import limits, measure, report, setup, tables
from racing.report import Entry, Results
from racing.setup import note
from racing.workloads import ENGINES, LIBRARIES, WORKLOADS, Workload

# Gives the command that writes a workload's output into a folder.
Entrant = Callable[[Path], list[str]]

CHECKS = ("insert", "threads", "commits", "compact", "memory", "memory-10x")
NEED_INTERFACES = ("insert", "threads", "commits", "compact")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/race", description=__doc__)
    names = [*WORKLOADS, *CHECKS]
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(names)} (all but the last)")
    add("--runs", type=int, default=3, help="runs to take the median of (3)")
    add(
        "--peers",
        default=",".join(LIBRARIES),
        help="`none`, `all`, or some of %(default)s (the default) and spark,flink (with Java 25)",
    )
    add("--binary", type=Path, help="the partwise command to race, in place of building one")
    add(
        "--interfaces",
        type=Path,
        help="the built benches/interfaces; for Arrow inputs and most checks",
    )
    add("--peers-only", action="store_true", help="leave partwise out")
    add("--no-check", action="store_true", help="do not compare the outputs with the input")
    add("--results", type=Path, default=Path("out/race"), help="where results go (%(default)s)")
    add("--update", action="store_true", help="keep the results of other workloads that are there")
    options = parser.parse_args()
    options.workloads = options.workloads or names[:-1]
    everyone = [*LIBRARIES, *ENGINES]
    options.peers = {"all": everyone, "none": []}.get(options.peers, options.peers.split(","))
    for given, known in [(options.workloads, names), (options.peers, everyone)]:
        if unknown := set(given) - set(known):
            parser.error(f"{', '.join(sorted(unknown))}: choose from {', '.join(known)}")
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    return options


def our_entrants(work: Workload, options: argparse.Namespace) -> dict[str, Entrant]:
    """The command, and on `events` the other two ways in."""
    binary, path = str(options.binary), str(work.path)

    def through_rust(way: str) -> Entrant:
        table = [str(work.partition_by), work.table_format]
        return lambda out: [str(options.interfaces), way, path, str(out), *table]

    def through_sql(out: Path) -> list[str]:
        statements = f"""CREATE EXTERNAL TABLE input STORED AS PARTWISE_INPUT LOCATION '{path}';
            CREATE EXTERNAL TABLE output (event_id BIGINT, ts TIMESTAMP(6), user_id BIGINT,
                action STRING, country STRING, category STRING, store BIGINT, amount DOUBLE,
                url STRING) STORED AS PARTWISE PARTITIONED BY (country) LOCATION '{out}';
            INSERT INTO output SELECT * FROM input"""
        return [binary, "sql", statements]

    if work.input_format == "arrow":
        if not options.interfaces:
            note("batches: partwise is left out, because --binary was given without --interfaces")
        return {"partwise": through_rust("batches")} if options.interfaces else {}
    ours: dict[str, Entrant] = {
        "partwise": lambda out: [binary, "run", path, "-o", str(out), *work.flags()]
    }
    if work.name == "events":
        ours["partwise sql"] = through_sql
        if options.interfaces:
            ours["partwise API"] = through_rust("job")
    return ours


def peer_entrant(peer: str, work: Workload) -> Entrant:
    environment = peer if peer in ENGINES else "peers"
    return lambda out: setup.module("peers", peer, work.name, out, environment=environment)


def digest(work: Workload, *output: Path) -> str:
    return measure.run(setup.module("digest", work.name, *output)).stdout


def run_once(work: Workload, entrant: Entrant, entry: Entry, expected: str | None) -> None:
    """Adds one run to an entry. The first one's output is measured and checked."""
    with measure.fresh_folder() as folder:
        output = folder / "output"
        cost = measure.run(entrant(output))
        # An entrant that times itself says so in a last line of JSON.
        last = cost.stdout.strip().rpartition("\n")[2]
        said = json.loads(last) if last.startswith("{") else {}
        entry.runs.append(said.get("seconds", cost.seconds))
        entry.peaks.append(cost.peak_bytes + said.get("jvm_bytes", 0))
        entry.version = said.get("version", "")
        if len(entry.runs) == 1:
            files = measure.visible_files(output)
            entry.files, entry.output_bytes = len(files), sum(f.stat().st_size for f in files)
            if expected:
                entry.agrees = digest(work, output) == expected


def race(work: Workload, options: argparse.Namespace) -> dict[str, Entry]:
    measure.warm(setup.dataset(work.input))
    entrants = {} if options.peers_only else our_entrants(work, options)
    entrants |= {peer: peer_entrant(peer, work) for peer in work.peers if peer in options.peers}
    expected = None if options.no_check else digest(work)
    entries = {name: Entry() for name in entrants}
    # Taking turns spreads a drift in the machine's speed over all of them.
    for _ in range(options.runs):
        for name, entry in entries.items():
            if entry.error or is_far_behind(name, entries):
                continue
            try:
                run_once(work, entrants[name], entry, expected)
                note(f"{work.name}: {name} {entry.runs[-1]:.3f} s, {entry.peaks[-1] / 1e6:.0f} MB")
            except measure.Failed as failure:
                entry.error = str(failure)
                note(f"{work.name}: {name} failed: {failure}")
    return entries


def is_far_behind(name: str, entries: dict[str, Entry]) -> bool:
    """Whether a library took twice the fastest one's time, so that more runs would add nothing."""
    times = {peer: median(e.runs) for peer, e in entries.items() if peer in LIBRARIES and e.counts}
    return name in times and times[name] > 2 * min(times.values())


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{len(os.sched_getaffinity(0))} cores of {next(models, platform.machine())}"


def main() -> int:
    options = arguments()
    if not options.binary and not options.peers_only:
        options.binary = setup.build("bin", "partwise")
        from_rust = ("batches", "events", *NEED_INTERFACES)
        if not options.interfaces and any(name.startswith(from_rust) for name in options.workloads):
            options.interfaces = setup.build("bench", "interfaces")
    results = report.load(options.results) if options.update else Results()
    results.machine = machine()
    for name in options.workloads:
        if name in WORKLOADS:
            results.workloads[name] = race(WORKLOADS[name], options)
        elif options.peers_only or (name in NEED_INTERFACES and not options.interfaces):
            note(f"{name} is left out, because what it measures was not built")
        elif name == "insert":
            results.checks[name] = limits.insert(options.interfaces, options.runs)
        elif name == "threads":
            results.checks[name] = limits.threads(options.binary, options.interfaces, options.runs)
        elif name == "commits":
            results.checks[name] = tables.commits(options.binary, options.interfaces)
        elif name == "compact":
            results.checks[name] = tables.compact(options.binary, options.interfaces, options.runs)
        else:
            results.checks[name] = limits.memory(options.binary, name == "memory-10x")
        report.save(results, options.results)
    print(report.markdown(results))
    ours = [
        entry
        for entries in results.workloads.values()
        for name, entry in entries.items()
        if name.startswith("partwise")
    ]
    return 0 if all(entry.counts for entry in ours) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (measure.Failed, subprocess.CalledProcessError) as failure:
        sys.exit(f"error: {failure}")
