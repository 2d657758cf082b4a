"""Makes one input, by name: `python -m racing.data events.csv`.

An input is the same each time that it is made.
"""

import csv
import gzip
import itertools
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from string import ascii_lowercase

import duckdb
import pyarrow as pa

from racing.setup import DATA, dataset

MACROS = """
CREATE MACRO below(n, limit_, salt) AS (hash(n::VARCHAR || salt) % limit_)::BIGINT;
CREATE MACRO one_of(n, choices, salt) AS choices[1 + below(n, len(choices), salt)];
CREATE MACRO price(n, salt) AS (below(n, 100000, salt) * 0.01)::DECIMAL(10, 2);
CREATE MACRO moment(n) AS make_timestamp(1772323200000000 + 1000 * (60 * n + below(n, 5000, 't')));
-- Squaring a uniform draw gives 40 values, of which the first has a sixth of the rows.
CREATE MACRO country(n) AS concat('c', floor(40 * (below(n, 10000, 'c') / 10000) ** 2)::INT);
CREATE MACRO rarely(n, percent, salt, kept) AS if(below(n, 100, salt || '?') < percent, kept, NULL);
"""

EVENTS = """
SELECT n AS event_id, moment(n) AS ts, below(n, 2000000, 'u') AS user_id,
    CASE below(n, 8, 'a') WHEN 0 THEN 'buy' WHEN 1 THEN 'cart' WHEN 2 THEN 'click'
        WHEN 3 THEN 'click' ELSE 'view' END AS action,
    country(n) AS country, concat('cat-', below(n, 200, 'k')) AS category,
    below(n, 2000, 's') AS store, price(n, 'p') AS amount,
    printf('/p/%d?s=%s', below(n, 100000, 'g'), left(sha1((n // 20)::VARCHAR), 12)) AS url
FROM range(6000000) AS numbers(n)
"""


def mixed_column(index: int) -> str:
    """An expression for one of five common kinds of column."""
    salt = f"'m{index}'"
    kinds = [
        f"below(n, 1000000, {salt})",
        f"price(n, {salt})",
        f"concat('tag-', below(n, 50, {salt}))",
        f"below(n, 10, {salt})",
        f"DATE '2020-01-01' + below(n, 2000, {salt})::INT",
    ]
    return kinds[index % len(kinds)]


def table(rows: int, *columns: str) -> str:
    listed = ", ".join(columns)
    return f"SELECT n AS id, country(n) AS country, {listed} FROM range({rows}) AS numbers(n)"


def nulls() -> str:
    """Thirty columns, in which 5% to 50% of the cells have a value."""
    sparse = (f"rarely(n, {5 + i % 4 * 15}, 'n{i}', {mixed_column(i)}) AS v{i}" for i in range(30))
    return table(2_900_000, *sparse)


def text(path: Path) -> None:
    """Prose of 20 to 220 words a row, with commas, quotes and line ends in it."""
    rng = random.Random(1)
    words = ["".join(rng.choices(ascii_lowercase, k=rng.randint(2, 9))) for _ in range(5000)]
    # As in real prose, the word of rank n is drawn about 1/n as often as the first.
    weighted = [word for rank, word in enumerate(words, 1) for _ in range(5000 // rank)]
    spelt = [form.format(word) for word in weighted for form in ["{}"] * 9 + ["{},"]]
    spelt += [form.format(word) for word in words for form in ['"{}"', "{}.\n"]]
    with path.open("w", newline="") as file:
        rows = csv.writer(file, lineterminator="\n")
        rows.writerow(["id", "country", "body"])
        for row in range(300_000):
            body = " ".join(rng.choices(spelt, k=rng.randint(20, 220)))
            rows.writerow([row, f"c{int(40 * rng.random() ** 2)}", body])


def nested() -> str:
    user = """{'id': below(n, 2000000, 'u'), 'plan': one_of(n, ['free', 'pro', 'team'], 'p'),
        'place': {'city': concat('city-', below(n, 900, 'y')), 'lat': price(n, 'l') / 16}}"""
    tags = "[concat('tag-', below(n * 8 + k, 50, 't')) FOR k IN range(below(n, 5, 'T'))]"
    item = """{'sku': concat('sku-', below(n * 8 + k, 20000, 'i')),
        'quantity': 1 + below(n * 8 + k, 9, 'q'), 'price': price(n * 8 + k, 'r')}"""
    items = f"[{item} FOR k IN range(1 + below(n, 3, 'I'))]"
    return table(
        900_000, "moment(n) AS ts", f"{user} AS buyer", f"{tags} AS tags", f"{items} AS items"
    )


def sorted_keys() -> str:
    """Sensor readings in the order of their 200 sites, so that a chunk goes to one partition."""
    return """
        SELECT printf('site-%03d', n // 20000) AS site, n // 500 AS sensor, moment(n) AS ts,
            n AS sequence, price(n, 'v') AS reading,
            if(below(n, 50, 'o') = 0, 'warn', 'ok') AS state
        FROM range(4000000) AS numbers(n)"""


def export(query: str, path: Path, form: str = "csv") -> None:
    duckdb.connect().execute(f"{MACROS} COPY ({query}) TO '{path}' (FORMAT {form})")


def events() -> str:
    return f"FROM '{dataset('events.csv')}'"


def lineitem(scale: int, path: Path) -> None:
    tool = Path(sys.executable).with_name("tpchgen-cli")
    command = [str(tool), "csv", "-s", str(scale), "--tables", "lineitem"]
    subprocess.run(command, cwd=path.parent, check=True)
    (path.parent / "lineitem.csv").rename(path)


def compressed(path: Path) -> None:
    with dataset("events.csv").open("rb") as plain, gzip.open(path, "wb", 6) as packed:
        shutil.copyfileobj(plain, packed)


def hundreds(commits: int) -> str:
    """A hundred rows for each commit, and an hour for each hundred commits."""
    return f"SELECT *, event_id // 10000 AS hour FROM ({events()} LIMIT {commits * 100})"


def arrow_file(query: str, path: Path) -> None:
    rows = duckdb.connect().sql(query).to_arrow_table()
    with pa.ipc.new_file(str(path), rows.schema) as file:
        file.write_table(rows.combine_chunks(), max_chunksize=65536)


def split(folder: Path) -> None:
    folder.mkdir()
    with dataset("events.csv").open("rb") as whole:
        header = whole.readline()
        for index in range(5000):
            lines = itertools.islice(whole, 1200)
            (folder / f"{index:04}.csv").write_bytes(header + b"".join(lines))


def repeated(path: Path) -> None:
    """Five times the events, so that a stream of them lasts for several checkpoints."""
    with dataset("events.csv").open("rb") as once, path.open("wb") as out:
        header = once.readline()
        out.write(header)
        for _ in range(5):
            once.seek(len(header))
            shutil.copyfileobj(once, out)


MAKERS: dict[str, Callable[[Path], None]] = {
    "events.csv": lambda path: export(EVENTS, path),
    "events.jsonl": lambda path: export(events(), path, "json"),
    "events.csv.gz": compressed,
    "events.arrow": lambda path: arrow_file(events(), path),
    "commits-100.arrow": lambda path: arrow_file(hundreds(100), path),
    "commits-5000.arrow": lambda path: arrow_file(hundreds(5000), path),
    "events-split": split,
    "events-5x.csv": repeated,
    "tiny.csv": lambda path: export(f"{events()} LIMIT 100", path),
    "lineitem.csv": lambda path: lineitem(1, path),
    "lineitem-10x.csv": lambda path: lineitem(10, path),
    "nulls.csv": lambda path: export(nulls(), path),
    "columns.csv": lambda path: export(
        table(185_000, *(f"{mixed_column(i)} AS v{i}" for i in range(198))), path
    ),
    "text.csv": text,
    "nested.jsonl": lambda path: export(nested(), path, "json"),
    "sorted.csv": lambda path: export(sorted_keys(), path),
}


def main(name: str) -> None:
    DATA.mkdir(parents=True, exist_ok=True)
    # An interrupted run must not leave half an input under the real name.
    with tempfile.TemporaryDirectory(dir=DATA) as scratch:
        MAKERS[name](Path(scratch) / name)
        (Path(scratch) / name).rename(DATA / name)


if __name__ == "__main__":
    main(sys.argv[1])
