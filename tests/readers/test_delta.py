"""Delta tables, as delta-rs, Polars and Spark read and write them."""

import json
import subprocess
from datetime import UTC, datetime

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake

import readers
import test_filters
from samples import KEYS, every_type
from values import differences, listed

DELTA = ("--table-format", "delta")


class DeltaRs:
    def read(self, output, where=None):
        test = readers.condition(output, where, "datafusion")
        query = QueryBuilder().register("t", DeltaTable(output.path))
        return readers.columns_of(pa.table(query.execute(f"SELECT * FROM t WHERE {test}")))


class Polars(readers.Polars):
    def rows(self, output):
        return pl.scan_delta(str(output.path))


class Spark(readers.Spark):
    def rows(self, output):
        return self.session.read.format("delta").load(str(output.path))


@pytest.fixture(scope="session", params=["delta-rs", "polars", "spark"])
def engine(request):
    if request.param == "spark":
        return Spark(request.getfixturevalue("spark"))
    return DeltaRs() if request.param == "delta-rs" else Polars()


@pytest.fixture(scope="session")
def written(partwise, tmp_path_factory):
    table = every_type(1)
    instants = table["k_time"].cast(pa.timestamp("us", "UTC"))
    table = table.append_column("k_instant", instants)
    keys = [*KEYS, "k_instant"]
    return table, partwise.write(table, tmp_path_factory.mktemp("delta"), keys, *DELTA)


def select(partwise, path, query):
    declared = f"CREATE EXTERNAL TABLE t STORED AS PARTWISE LOCATION '{path}'"
    return partwise.call("sql", f"{declared}; {query}").splitlines()[1:]


def ids(path):
    return sorted(DeltaTable(path).to_pyarrow_table(engine="datafusion")["id"].to_pylist())


def commits(path):
    return sorted((path / "_delta_log").glob("*.json"))


def test_every_type_reads_back(engine, written):
    table, output = written
    assert not differences(engine.read(output), table)


def test_filters_find_the_same_rows_as_with_no_statistics(engine, partwise, tmp_path):
    table = test_filters.sample()
    outputs = []
    for name in ("with", "without"):
        (tmp_path / name).mkdir()
        outputs.append(partwise.write(table, tmp_path / name, ["k"], *DELTA))
    for commit in commits(outputs[1].path):
        actions = [json.loads(line) for line in commit.read_text().splitlines()]
        for action in actions:
            action.get("add", {}).pop("stats", None)
        commit.write_text("".join(json.dumps(action) + "\n" for action in actions))
    found, right = (
        {where: sorted(listed(engine.read(output, where)["id"])) for where in test_filters.FILTERS}
        for output in outputs
    )
    assert found == right


def test_spark_skips_files_by_their_statistics(spark, partwise, tmp_path):
    table = test_filters.sample()
    rows = Spark(spark).rows(partwise.write(table, tmp_path, ["k"], *DELTA))
    for test, files in [("whole > 5", 1), ("word > 'z'", 4), ("day < DATE '1902-01-01'", 3)]:
        plan = rows.where(test)._jdf.queryExecution().optimizedPlan()
        assert len(plan.collectLeaves().head().relation().inputFiles()) == files, test


def test_another_engines_table_is_appended_to_read_and_overwritten(partwise, tmp_path):
    keys = ["a b", "ü/%", None]
    times = [datetime(2027, 1, 2, 3, 4, 5, 600, UTC)] * 3
    old = pa.table({"id": pa.array([1, 2, 3], pa.int16()), "K": keys, "at": times})
    write_deltalake(tmp_path / "t", old, partition_by=["K", "at"])
    pq.write_table(pa.table({"id": [4], "k": keys[:1], "at": times[:1]}), tmp_path / "4.parquet")
    pq.write_table(pa.table({"id": [5], "k": keys[1:2], "at": times[:1]}), tmp_path / "5.parquet")

    schema = DeltaTable(tmp_path / "t").schema()
    partwise.call("run", tmp_path / "4.parquet", "-o", tmp_path / "t", "--mode", "append")
    assert DeltaTable(tmp_path / "t").schema() == schema
    assert select(partwise, tmp_path / "t", "SELECT sum(id) FROM t WHERE k = 'a b'") == ["5"]
    replace = ("--mode", "overwrite-partitions", "--job", "replace")
    partwise.call("run", tmp_path / "5.parquet", "-o", tmp_path / "t", *replace)
    assert ids(tmp_path / "t") == [1, 3, 4, 5]
    partwise.call("compact", tmp_path / "t")
    partwise.call("drop", tmp_path / "t", "--where", "k IS NULL")
    partwise.call("vacuum", tmp_path / "t", "--older-than", "0s")
    assert ids(tmp_path / "t") == [1, 4, 5]
    assert len(list((tmp_path / "t").glob("K=*/*/*.parquet"))) == 2


def test_sparks_table_is_appended_to_and_compacted(spark, partwise, tmp_path):
    path = tmp_path / "t"
    rows = "SELECT CAST(id AS INT) AS id, TIMESTAMP '1500-01-02 03:04:05.6' AS at FROM range(2)"
    spark.sql(f"CREATE TABLE delta.`{path}` USING DELTA AS {rows}")
    (tmp_path / "in.jsonl").write_text('{"id":2,"at":"2027-01-02T03:04:05Z","tags":{"a":[1]}}\n')
    partwise.call("run", tmp_path / "in.jsonl", "-o", path, "--mode", "append")
    partwise.call("compact", path)
    table = spark.read.format("delta").load(str(path))
    found = table.selectExpr("id", "CAST(at AS STRING)", "tags.a[0]").orderBy("id").collect()
    old = "1500-01-02 03:04:05.6"
    assert [*map(tuple, found)] == [(0, old, None), (1, old, None), (2, "2027-01-02 03:04:05", 1)]
    assert len(table.inputFiles()) == 1


def test_new_nested_fields_and_checkpoints_are_read(engine, partwise, tmp_path):
    (tmp_path / "in").mkdir()
    first = pa.table({"id": [0], "user": [{"name": "a"}]})
    write_deltalake(tmp_path / "t", first, configuration={"delta.checkpointInterval": "2"})
    for number in (1, 2, 3):
        row = {"id": number, "user": {"name": "b", "age": number}}
        (tmp_path / f"in/{number}.jsonl").write_text(json.dumps(row) + "\n")
        partwise.call("run", tmp_path / "in", "-o", tmp_path / "t", "--mode", "append")
    for commit in commits(tmp_path / "t")[:2]:
        commit.unlink()
    columns = engine.read(readers.Output(tmp_path / "t", first.schema, ()))
    ages = [user["age"] for user in listed(columns["user"])]
    assert sorted(zip(listed(columns["id"]), ages, strict=True)) == [
        (0, None),
        (1, 1),
        (2, 2),
        (3, 3),
    ]


def test_a_commit_is_not_repeated_after_another_engine_has_rewritten_and_cleaned_it(
    partwise, tmp_path
):
    """The job's state is put back to just before it noted that its commit had gone through."""
    (tmp_path / "in").mkdir()
    path, run = tmp_path / "t", ("run", tmp_path / "in", "-o", tmp_path / "t", *DELTA)
    (tmp_path / "in/1.csv").write_text("id\n1\n")
    partwise.call(*run)
    entries = sorted((path / "_partwise/default/checkpoints").iterdir())
    pending = [json.loads(entry.read_text())["body"]["pending"]["parts"] for entry in entries[-2:]]
    assert [*map(len, pending)] == [1, 0]
    entries[-1].unlink()

    write_deltalake(path, pa.table({"id": [2]}), mode="append")
    table = DeltaTable(path)
    table.optimize.compact()
    table.vacuum(0, dry_run=False, enforce_retention_duration=False)
    table.create_checkpoint()
    for commit in commits(path)[:-1]:
        commit.unlink()
    assert not list(path.glob("part-*-00000.parquet"))

    (tmp_path / "in/3.csv").write_text("id\n3\n")
    partwise.call(*run)
    assert ids(path) == [1, 2, 3]


def test_another_engine_commits_while_a_stream_does(partwise, tmp_path):
    path, lines = tmp_path / "t", tmp_path / "in.csv"
    write_deltalake(path, pa.table({"id": [0]}))
    lines.write_text("id\n")
    run = ["run", lines, "-o", path, "--mode", "append"]
    stream = [partwise.binary, *run, "--follow", "--checkpoint-interval", "5ms"]
    with subprocess.Popen(stream) as process, lines.open("a") as file:
        last, ours = 0, 0
        while ours < 10 and process.poll() is None:
            print(last + 1, file=file, flush=True)
            write_deltalake(path, pa.table({"id": [last + 2]}), mode="append")
            last += 2
            ours = sum("partwise" in commit.read_text() for commit in commits(path))
        process.kill()
    partwise.call(*run)
    assert ours >= 10
    assert ids(path) == [*range(last + 1)]
