"""A reader that loops over an output, while a stream writes it and is killed again and again."""

import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pyarrow as pa

from readers import Output
from values import listed

SCHEMA = pa.schema([("id", pa.int64()), ("k", pa.int64())])
PARTITIONS = 2
KILLS = 8
READS = 5


class Stream:
    """Appends rows to a file that the command follows."""

    def __init__(self, partwise, folder, flags):
        self.input, self.log, self.rows = folder / "input.csv", folder / "log", 0
        self.input.write_text("id,k\n")
        self.append()
        follow = ["--follow", "--checkpoint-interval", "100ms", *flags]
        self.command = partwise.command(self.input, folder / "output", ["k"], *follow)
        self.process = self.start()

    def start(self):
        with self.log.open("a") as log:
            return subprocess.Popen(self.command, stderr=log)

    def append(self):
        with self.input.open("a") as file:
            file.writelines(f"{n},{n % PARTITIONS}\n" for n in range(self.rows, self.rows + 10))
        self.rows += 10

    def kill(self):
        assert self.process.poll() is None, self.log.read_text()
        self.process.kill()
        self.process.wait()

    def disturb(self, has_read_enough):
        rng, kills = random.Random(1), 0
        while kills < KILLS or not has_read_enough.is_set():
            for _ in range(rng.randrange(1, 16)):
                self.append()
                time.sleep(0.05)
            self.kill()
            self.process, kills = self.start(), kills + 1


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_looping_reader_never_fails_or_sees_a_row_twice(reader, flags, partwise, tmp_path):
    output = Output(tmp_path / "output", SCHEMA, ("k",))
    seen = set()

    def read():
        ids = listed(reader.read(output)["id"])
        assert len(ids) == len(set(ids)), "a row is there twice"
        assert seen <= set(ids), "a row that was visible has gone"
        seen.update(ids)
        return seen

    stream, has_read_enough = Stream(partwise, tmp_path, flags), Event()
    try:
        wait_for(lambda: all(any(output.path.glob(f"k={k}/*.parquet")) for k in range(PARTITIONS)))
        read()
        with ThreadPoolExecutor() as pool:
            disturbance = pool.submit(stream.disturb, has_read_enough)
            try:
                for _ in range(READS):
                    read()
            finally:
                has_read_enough.set()
            while not disturbance.done():
                read()
            disturbance.result()
        wait_for(lambda: read() == set(range(stream.rows)))
    finally:
        stream.kill()
