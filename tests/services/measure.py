#!/usr/bin/env python3
"""Measures partwise against real servers on loopback, which share the machine's cores with it."""

import argparse
import contextlib
import http.client
import http.server
import json
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import processes
from install import HERE
from servers import HOST, SERVERS

KAFKA = f"kafka://{HOST}:{SERVERS['broker'].port}"
MINIO_PORT = SERVERS["minio"].port
RECORDS = 4_000_000
ROUNDS = 3


@dataclass(frozen=True)
class Bench:
    partwise: Path
    bare: Path
    folder: Path

    def start(self, *command: str | Path, port: int = MINIO_PORT) -> subprocess.Popen[bytes]:
        environment = {
            "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
            "AWS_ACCESS_KEY_ID": "testkey",
            "AWS_SECRET_ACCESS_KEY": "testsecret",
        }
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(command, cwd=self.folder, env=environment, stderr=log)

    def seconds(self, *command: str | Path) -> float:
        began = time.perf_counter()
        if self.start(*command).wait():
            raise SystemExit((self.folder / "log").read_text())
        return time.perf_counter() - began


def fresh() -> str:
    return uuid.uuid4().hex


def medians(rivals: dict[str, Callable[[], float]]) -> dict[str, float]:
    """They take turns, so that a busy moment hits them all."""
    rounds = [{name: run() for name, run in rivals.items()} for _ in range(ROUNDS)]
    found = {name: statistics.median(times[name] for times in rounds) for name in rivals}
    for name, seconds in found.items():
        print(f"{name:32}{seconds:6.2f} s")
    return found


def kafka(bench: Bench) -> None:
    """JSON to Parquet, against a consumer that discards the same records."""
    topic, count = fresh(), str(RECORDS)
    bench.seconds(bench.bare, "fill", topic, count, "lz4")
    drain: list[str | Path] = [bench.bare, "drain", topic, count]

    def job() -> float:
        output = bench.folder / fresh()
        took = bench.seconds(bench.partwise, "run", f"{KAFKA}/{topic}", "-o", output, "--until-end")
        shutil.rmtree(output)
        return took

    tuned = ["fetch.queue.backoff.ms=5", "queued.max.messages.kbytes=16384"]
    times = medians({"bare consumer": lambda: bench.seconds(*drain, *tuned), "partwise": job})
    print(f"{RECORDS / times['partwise']:,.0f} records/s", end=", ")
    print(f"{times['bare consumer'] / times['partwise']:.0%} of a consumer with the same settings")


def against_disk(bench: Bench, *job: str) -> None:
    """A job into MinIO, against the slower of the same job on disk and a plain upload."""

    def seconds(output: str) -> float:
        return bench.seconds(bench.partwise, "run", *job, "-o", output, "--partition-by=country")

    seconds(sample := fresh())
    parts = list(bench.folder.glob(f"{sample}/*/*.parquet"))
    print(f"{len(parts)} parts, {sum(part.stat().st_size for part in parts) / 1e6:.0f} MB")
    times = medians(
        {
            "to the local disk": lambda: seconds(fresh()),
            "plain upload of the parts": lambda: bench.seconds(
                bench.bare, "upload", fresh(), *parts
            ),
            "to MinIO": lambda: seconds(f"s3://test/{fresh()}"),
        }
    )
    ours = times.pop("to MinIO")
    print(f"{max(times.values()) / ours:.0%} of the lesser rate")


def minio(bench: Bench) -> None:
    """Kafka JSON, and then a CSV file, to Parquet in MinIO."""
    topic = fresh()
    bench.seconds(bench.bare, "fill", topic, str(RECORDS), "lz4")
    against_disk(bench, f"{KAFKA}/{topic}", "--until-end")
    with (bench.folder / "in.csv").open("w") as file:
        file.write("id,user,country,page,amount\n")
        for number in range(RECORDS):
            user = number * 2_654_435_761 % 999_983
            file.write(f"{number},{user},C{user % 40},/items/{user % 4999},{user % 49_999 / 100}\n")
    against_disk(bench, "in.csv")


@contextlib.contextmanager
def counting_proxy(counts: Counter[str]) -> Iterator[int]:
    """The port of a way to MinIO that counts requests by kind."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def forward(self) -> None:
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            with contextlib.closing(http.client.HTTPConnection(HOST, MINIO_PORT)) as server:
                server.request(self.command, self.path, body, dict(self.headers))
                answer = server.getresponse()
                self.send_response_only(answer.status)
                for name, value in answer.getheaders():
                    if name.lower() != "transfer-encoding":
                        self.send_header(name, value)
                self.end_headers()
                self.wfile.write(answer.read())
            if "x-amz-copy-source" in self.headers:
                counts["COPY"] += 1
            elif "list-type" in self.path:
                counts["LIST"] += 1
            else:
                counts["DELETE" if self.path.endswith("?delete") else self.command] += 1

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    with http.server.ThreadingHTTPServer((HOST, 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        try:
            yield proxy.server_port
        finally:
            proxy.shutdown()


def requests(bench: Bench) -> None:
    """What a stream asks of S3 for each checkpoint, for each part, and while it is idle."""
    checkpoints = 32

    def count(parts: int) -> tuple[Counter[str], int]:
        counts: Counter[str] = Counter()
        lines = "".join(f"1,{key}\n" for key in range(parts))
        source = bench.folder / f"{fresh()}.csv"
        source.write_text("n,k\n" + lines)
        command = ["run", str(source), "-o", f"s3://test/{fresh()}", "--partition-by=k", "--follow"]

        def settle(published: int) -> None:
            seen = -1
            while counts["COPY"] < published or seen != counts.total():
                if job.poll() is not None:
                    raise SystemExit((bench.folder / "log").read_text())
                seen = counts.total()
                time.sleep(0.3)

        with counting_proxy(counts) as port:
            job = bench.start(bench.partwise, *command, "--checkpoint-interval=100ms", port=port)
            try:
                settle(parts)
                counts.clear()
                for done in range(1, checkpoints + 1):
                    with source.open("a") as file:
                        file.write(lines)
                    settle(done * parts)
                busy = counts.copy()
                time.sleep(2)
                return busy, counts.total() - busy.total()
            finally:
                job.terminate()
                job.wait()

    (one, idle), (five, _) = count(1), count(5)
    print(f"{'':8}{'part':>6}{'checkpoint':>12}")
    for kind in sorted(five):
        per_part = (five[kind] - one[kind]) / 4 / checkpoints
        print(f"{kind:8}{per_part:6.1f}{one[kind] / checkpoints - per_part:12.1f}")
    print(f"{idle} requests in 2 idle seconds")


def memory(bench: Bench) -> None:
    """Fifteen minutes behind a producer that sends as fast as it can."""
    topic = fresh()
    retention = [f"retention.bytes={256 << 20}", f"segment.bytes={32 << 20}"]
    bench.seconds(bench.bare, "fill", topic, "1", "lz4", *retention)
    producer = bench.start(bench.bare, "fill", topic, str(1 << 60), "lz4")
    command = ["run", f"{KAFKA}/{topic}", "-o", "out", "--checkpoint-interval=5s"]
    job = bench.start(bench.partwise, *command, "--partition-by=country")
    try:
        for minute in range(1, 16):
            samples = []
            for _ in range(60):
                time.sleep(1)
                status = Path(f"/proc/{job.pid}/status").read_text()
                if job.poll() is not None or producer.poll() is not None:
                    raise SystemExit((bench.folder / "log").read_text())
                samples.append(int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024)
                for part in bench.folder.glob("out/*/*.parquet"):
                    # A part is its owner's to delete once the log says that it is published.
                    if part.stat().st_mtime < time.time() - 30:
                        part.unlink()
            middle, most = statistics.median(samples), max(samples)
            print(f"minute {minute:2}: median {middle:.0f} MiB, peak {most:.0f} MiB", flush=True)
    finally:
        for process in (producer, job):
            process.terminate()
            process.wait()
    print((bench.folder / "log").read_text().splitlines()[-1])


def build(kind: str, name: str) -> Path:
    command = [os.environ.get("CARGO", "cargo"), "build", "--release", f"--{kind}", name]
    printed = subprocess.check_output([*command, "--message-format=json"], cwd=HERE, text=True)
    built = [
        message for message in map(json.loads, printed.splitlines()) if message.get("executable")
    ]
    return next(Path(one["executable"]) for one in built if one["target"]["name"] == name)


def main() -> None:
    known = {run.__name__: run for run in (kafka, minio, requests, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurements", nargs="+", choices=known)
    parser.add_argument("--partwise", type=Path, help="a command that is built already")
    parser.add_argument("--bare", type=Path, help="likewise, of bare.rs")
    options = parser.parse_args()
    partwise = (options.partwise or build("bin", "partwise")).resolve()
    bare = (options.bare or build("bench", "bare")).resolve()
    with processes.running(["kafka", "minio"]):
        for name in options.measurements:
            print(f"\n{name}: {known[name].__doc__}", flush=True)
            with tempfile.TemporaryDirectory(dir=processes.DATA) as folder:
                known[name](Bench(partwise, bare, Path(folder)))


if __name__ == "__main__":
    main()
