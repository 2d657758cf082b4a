"""A running `--follow` job, and the means to feed and watch it."""

import json
import subprocess
import time
from pathlib import Path
from typing import Self

from racing.measure import Failed

PATIENCE_SECONDS = 120


class Follower:
    """Follows a folder of CSV files whose one column counts up from 0."""

    def __init__(self, binary: Path, folder: Path, *flags: str) -> None:
        self.binary, self.flags, self.log = binary, flags, folder / "log"
        self.input, self.output = folder / "input", folder / "output"
        self.input.mkdir()
        self.output.mkdir()
        self.rows = self.files = 0
        self.add_file()
        self.live = self.input / "000" / "000000.csv"

    def __enter__(self) -> Self:
        command = [self.binary, "run", self.input, "-o", self.output, "--follow", *self.flags]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(list(map(str, command)), stderr=log)
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def add_file(self) -> None:
        """Moves a new file of one row in. A folder gets a thousand."""
        folder = self.input / f"{self.files // 1000:03}"
        folder.mkdir(exist_ok=True)
        (folder / ".new").write_text(f"id\n{self.rows}\n")
        (folder / ".new").rename(folder / f"{self.files:06}.csv")
        self.rows += 1
        self.files += 1

    def append_row(self) -> None:
        with self.live.open("a") as file:
            file.write(f"{self.rows}\n")
        self.rows += 1

    def take_parts(self, keep_in: Path | None = None) -> list[str]:
        """Removes the finished parts, so that watching for more stays cheap, and names them."""
        if self.process.poll() is not None:
            raise Failed(self.log.read_text()[-1500:])
        parts = list(self.output.glob("*.parquet"))
        for part in parts:
            if keep_in:
                part.rename(keep_in / part.name)
            else:
                part.unlink()
        return [part.name for part in parts]

    def await_part(self) -> float:
        """Returns the seconds until the next part shows."""
        start = time.perf_counter()
        while not self.take_parts():
            if time.perf_counter() - start > PATIENCE_SECONDS:
                raise Failed(f"no part showed in {PATIENCE_SECONDS} s")
            time.sleep(0.002)
        return time.perf_counter() - start

    def status(self) -> tuple[int, int]:
        """The number of the last checkpoint, and the rows that are published."""
        command = [str(self.binary), "status", str(self.output), "--json"]
        printed = subprocess.run(command, check=True, capture_output=True).stdout
        [job] = json.loads(printed)["jobs"]
        return job["checkpoint"], job["finished"]["rows"]

    def catch_up(self) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.status()[1] < self.rows:
            self.take_parts()
            if time.monotonic() > deadline:
                raise Failed(f"the job did not catch up in {PATIENCE_SECONDS} s")
            time.sleep(0.2)
        self.take_parts()

    def cpu_seconds(self) -> float:
        # Linux names a process's CPU clock after its id. `/proc` counts only in 10 ms ticks.
        return time.clock_gettime((~self.process.pid << 3) | 2)

    def idle_share(self, seconds: float) -> float:
        """The share of one core that the job uses while nothing happens."""
        before = self.cpu_seconds()
        time.sleep(seconds)
        return (self.cpu_seconds() - before) / seconds
