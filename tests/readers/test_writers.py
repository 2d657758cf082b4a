"""What other programs write with their defaults goes through the command unchanged."""

import subprocess
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

ZONE = "America/Los_Angeles"

# Each column's type, and its values in the first three rows. All are null in the fourth.
COLUMNS = {
    "flag": ("BOOLEAN", "true", "false", "true"),
    "tiny": ("TINYINT", "-128", "127", "0"),
    "small": ("SMALLINT", "-32768", "32767", "0"),
    "whole": ("INT", "-2147483648", "2147483647", "0"),
    "big": ("BIGINT", "-9223372036854775808", "9223372036854775807", "0"),
    "single": ("FLOAT", "1.5", "'NaN'", "3.4E38"),
    "twice": ("DOUBLE", "0.1", "'-Infinity'", "1.7976931348623157E308"),
    "money": ("DECIMAL(38,10)", "'1234567890123456789012345678.0123456789'", "-0.5", "0"),
    "text": ("STRING", r"""'say "hi", \\ now'""", r"'é\nN/A'", "''"),
    "day": ("DATE", "'0001-01-01'", "'9999-12-31'", "'2026-03-08'"),
    "instant": (
        "TIMESTAMP",
        "'1850-01-01 00:00:00'",
        "'9999-12-30 23:59:59.999'",
        "'2026-07-01 01:30:00.123'",
    ),
    "clock": (
        "TIMESTAMP_NTZ",
        "'0001-01-01 00:00:00'",
        "'9999-12-31 23:59:59.999'",
        "'2026-03-08 02:30:00'",
    ),
    "bytes": ("BINARY", "X'00FF'", "X'41'", "X'0A'"),
    "list": (
        "ARRAY<TIMESTAMP>",
        "array(TIMESTAMP'9999-12-30 00:00:00', NULL)",
        "array()",
        "array(TIMESTAMP'1000-01-01 00:00:00')",
    ),
    "pairs": ("MAP<STRING,INT>", "map('a', 1)", "map('a', 2)", "map('a', 3)"),
    "record": (
        "STRUCT<d:DATE,t:TIMESTAMP>",
        "struct(DATE'0001-01-01', TIMESTAMP'9999-12-30 00:00:00')",
        "struct(NULL, TIMESTAMP'2026-01-01 00:00:00.001')",
        "NULL",
    ),
    "key": ("STRING", "'a/b'", "'é =%'", "'c'"),
    "key_day": ("DATE", "'2026-01-01'", "'2026-01-02'", "'2026-01-02'"),
}
KEYS = ["key", "key_day"]
NESTED = ["list", "pairs", "record"]


@pytest.fixture
def western(spark):
    """Spark in a zone that is not UTC."""
    spark.conf.set("spark.sql.session.timeZone", ZONE)
    yield spark
    spark.conf.set("spark.sql.session.timeZone", "UTC")


def every_type(spark):
    def row(index):
        values = (
            f"CAST({[*spec[1:], 'NULL'][index]} AS {spec[0]}) AS {name}"
            for name, spec in COLUMNS.items()
        )
        return f"SELECT {index} AS id, {', '.join(values)}"

    return spark.sql(" UNION ALL ".join(map(row, range(4))))


def shown(frame, names):
    """The values as Spark prints them, which Python's own types could not all hold."""
    return frame.orderBy("id").selectExpr(*(f"CAST({name} AS STRING)" for name in names)).collect()


def load(partwise, source, output, *flags):
    ended = subprocess.run(
        [partwise.binary, "run", source, "-o", output, *flags], capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr


@pytest.mark.parametrize("calendar", ["CORRECTED", "LEGACY"])
def test_sparks_parquet(western, partwise, tmp_path, calendar):
    table, modes = every_type(western), ["datetimeRebaseModeInWrite", "int96RebaseModeInWrite"]
    try:
        for mode in modes:
            western.conf.set(f"spark.sql.parquet.{mode}", calendar)
        table.write.partitionBy(*KEYS).parquet(str(tmp_path / "in"))
    finally:
        for mode in modes:
            western.conf.unset(f"spark.sql.parquet.{mode}")
    load(partwise, tmp_path / "in", tmp_path / "out")
    found = western.read.parquet(str(tmp_path / "out"))
    assert found.dtypes == table.dtypes
    assert shown(found, table.columns) == shown(table, table.columns)


@pytest.mark.parametrize("form", ["csv", "json"])
def test_sparks_text_formats(western, partwise, tmp_path, form):
    table = every_type(western).drop(*(NESTED if form == "csv" else []))
    table.write.partitionBy(*KEYS).format(form).save(str(tmp_path / "in"))
    load(partwise, tmp_path / "in", tmp_path / "out", *(["--no-header"] if form == "csv" else []))
    found = western.read.parquet(str(tmp_path / "out"))
    if form == "csv":
        found = found.toDF(*table.columns)
    # Text has no widths, and cannot tell bytes from text or a map from a struct.
    types = dict(table.dtypes)
    spelt = {
        "bytes": "unbase64(bytes)"
        if form == "json"
        else r"unhex(regexp_replace(bytes, '[\\[\\] ]', ''))"
    }
    spelt["pairs"] = "IF(pairs IS NULL, NULL, map('a', pairs.a))"
    for name in ["flag", "big", "twice", "money", "text", "day", "instant", "clock", *KEYS]:
        assert dict(found.dtypes)[name] == types[name], name
    found = found.selectExpr(
        *(f"CAST({spelt.get(name, name)} AS {kind}) AS {name}" for name, kind in types.items())
    )
    assert shown(found, table.columns) == shown(table, table.columns)


PLAIN = pa.table(
    {
        "id": [1, 2, 3],
        "flag": [True, False, None],
        "number": [0.1, -1e300, None],
        "money": [Decimal("12345678901234567890.12"), Decimal("-0.50"), None],
        "text": ['say "hi", \\ now', "é\nc:\\", None],
        "day": [date(1, 1, 1), date(9999, 12, 31), None],
        "clock": [datetime(1969, 12, 31, 23, 59, 59, 1), datetime(2026, 3, 8, 2, 30), None],
        "instant": pa.array(
            [datetime(2026, 7, 1, tzinfo=UTC), datetime(2026, 1, 1, 0, 0, 0, 5, UTC), None],
            pa.timestamp("us", ZONE),
        ),
    }
)


def with_duckdb(table, path):
    connection = duckdb.connect()
    connection.execute(f"SET TimeZone = '{ZONE}'")
    connection.register("given", table)
    connection.execute(f"COPY given TO '{path}'")


WRITERS = {
    "pyarrow.parquet": pq.write_table,
    "pyarrow.csv": pyarrow.csv.write_csv,
    "duckdb.parquet": with_duckdb,
    "duckdb.csv": with_duckdb,
    "pandas.parquet": lambda table, path: pd.DataFrame.to_parquet(table.to_pandas(), path),
    "pandas.csv": lambda table, path: pd.DataFrame.to_csv(table.to_pandas(), path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_other_writers(name, western, partwise, tmp_path):
    WRITERS[name](PLAIN, tmp_path / name)
    load(partwise, tmp_path / name, tmp_path / "out")
    pq.write_table(PLAIN, tmp_path / "expected.parquet")
    expected, found = (
        western.read.parquet(str(tmp_path / path)) for path in ["expected.parquet", "out"]
    )
    assert shown(found, expected.columns) == shown(expected, expected.columns)
