"""A table whose columns have changed reads right, with the reader told nothing."""

import duckdb


def deliver(partwise, folder, name, text, *flags):
    (folder / "in").mkdir(exist_ok=True)
    (folder / "in" / name).write_text(text)
    partwise.run(folder / "in", folder / "out", ["k"], *flags)


def with_spark(spark, folder, columns):
    rows = spark.read.parquet(str(folder / "out")).selectExpr(*columns).collect()
    return sorted(map(tuple, rows))


def with_duckdb(folder, columns, options=""):
    rows = f"read_parquet('{folder}/out/**/*.parquet'{options})"
    return sorted(duckdb.sql(f"SELECT {', '.join(columns)} FROM {rows}").fetchall())


def test_a_widened_column_has_one_type(partwise, spark, tmp_path):
    deliver(partwise, tmp_path, "1.csv", "k,p\na,10\nc,30\n")
    deliver(partwise, tmp_path, "2.csv", "k,p\nb,2.5\n", "--schema", "p DOUBLE", "--accept-change")
    expected = [("a", 10), ("b", 2.5), ("c", 30)]
    assert with_duckdb(tmp_path, ["k", "p"]) == expected
    assert with_spark(spark, tmp_path, ["k", "p"]) == expected


def test_an_added_column_shows(partwise, spark, tmp_path):
    deliver(partwise, tmp_path, "1.csv", "k,p\na,1\nc,3\n")
    deliver(partwise, tmp_path, "2.csv", "k,p,note\nb,2,new\n")
    expected = [(1, None), (2, "new"), (3, None)]
    assert with_spark(spark, tmp_path, ["p", "note"]) == expected
    assert with_duckdb(tmp_path, ["p", "note"], ", union_by_name = true") == expected
