"""Every type reads back value for value, from directories named as Spark names them."""

import os
import random
import subprocess
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import readers
from samples import KEYS, SCATTERED_ROWS, every_type
from values import differences

LEGACY = ("--compat", "legacy-hive")


@pytest.fixture(scope="session")
def written(partwise, tmp_path_factory):
    """Gives the table and its output, for some flags."""
    tables = cache(every_type)

    @cache
    def write(*flags):
        # Hive 2 and 3 count old days in the Julian calendar.
        table = tables(1900 if flags == LEGACY else 1)
        return table, partwise.write(table, tmp_path_factory.mktemp("types"), KEYS, *flags)

    return write


def encodings(output):
    """The encodings of the flat columns, by physical type."""
    found = set()
    for part in output.path.rglob("*.parquet"):
        footer = pq.read_metadata(part)
        for group in map(footer.row_group, range(footer.num_row_groups)):
            for column in map(group.column, range(group.num_columns)):
                if "." not in column.path_in_schema:
                    found |= {(column.physical_type, name) for name in column.encodings}
    return found


def test_every_type_reads_back(reader, flags, written):
    table, output = written(*flags)
    assert not differences(reader.read(output), table)


def test_spark_3_3_reads_the_default_output(written, tmp_path):
    table, output = written()
    python = Path(os.environ["PARTWISE_SERVICES"]) / "oldest-spark/bin/python"
    script = Path(__file__).with_name("copy_with_spark.py")
    path = f"{python.parent}:{os.environ['PATH']}"
    environment = {"PATH": path, "SPARK_LOCAL_IP": "127.0.0.1", "TZ": "UTC"}
    command = [python, script, output.path, tmp_path / "copy", *output.keys]
    subprocess.run(command, env=environment, cwd=tmp_path, check=True)
    copy = readers.columns_of(pq.read_table(tmp_path / "copy"))
    assert not differences(copy, table.drop_columns(list(output.keys)))


def test_spark_reads_legacy_parts_too(spark, written):
    table, output = written(*LEGACY)
    assert not differences(readers.Spark(spark).read(output), table)


@pytest.mark.parametrize("codec", ["none", "gzip", "zstd"])
def test_every_codec_is_read(reader, reader_name, flags, codec, written, partwise, tmp_path):
    table = written(*flags)[0].select(["id", "many_text", "few_f64", "k_flag"]).slice(0, 3000)
    output = partwise.write(table, tmp_path, ["k_flag"], "--compression", codec, *flags)
    assert not differences(reader.read(output), table)


def test_snappy_pages_with_copies_from_far_back_are_read(reader, flags, partwise, tmp_path):
    rng = random.Random(1)
    words = [rng.randbytes(rng.randint(1, 40)).hex() for _ in range(1500)]
    texts = [" ".join(rng.choices(words, k=rng.randint(1, 30))) for _ in range(2000)]
    table = pa.table({"id": range(len(texts)), "body": texts, "k": ["a"] * len(texts)})
    output = partwise.write(table, tmp_path, ["k"], *flags)
    assert not differences(reader.read(output), table)
    stored = sum(part.stat().st_size for part in output.path.rglob("*.parquet"))
    assert stored < sum(map(len, texts)) * 0.8


def test_the_sample_meets_every_encoding(written):
    assert encodings(written()[1]) >= {
        *((kind, "RLE_DICTIONARY") for kind in ("INT32", "INT64", "DOUBLE", "BYTE_ARRAY")),
        *((kind, "PLAIN") for kind in ("INT32", "INT64", "DOUBLE", "FIXED_LEN_BYTE_ARRAY")),
        *((kind, "DELTA_BINARY_PACKED") for kind in ("INT32", "INT64")),
        ("BYTE_ARRAY", "DELTA_BYTE_ARRAY"),
    }


def test_legacy_parts_have_int96_and_only_the_oldest_encodings(written):
    found = encodings(written(*LEGACY)[1])
    assert {name for _, name in found} <= {"PLAIN", "PLAIN_DICTIONARY", "RLE"}
    assert "INT96" in {kind for kind, _ in found}


def directories(root):
    return sorted({str(part.parent.relative_to(root)) for part in root.rglob("*.parquet")})


def test_directories_are_named_as_spark_names_them(spark, written, tmp_path):
    table, output = written()
    keys = table.select(["id", *KEYS]).slice(0, SCATTERED_ROWS + 1)
    spark.createDataFrame(keys).write.partitionBy(*KEYS).parquet(str(tmp_path / "spark"))
    assert directories(output.path) == directories(tmp_path / "spark")


@pytest.mark.parametrize(
    "values",
    [
        "transform(sequence(1, 127), n -> concat('a', char(n), 'z'))",
        "array('', ' ', 'NULL', ' pad ', 'é', '🙂', '.', '_x')",
        "array(1.0D, -0.5D, 1e7D, 9999999D, 1e-3D, 1e-4D, 1.25e300D)",
        "array(double('nan'), double('-inf'))",
        "array(1.0F, 0.1F, 1e7F, 1e-4F, float('inf'))",
        "array(0.0000000001BD, 0BD, -12.5BD, 1e20BD)",
        "array(-128Y, 0Y)",
        "array(DATE '0001-01-01', DATE '1582-10-10', DATE '9999-12-31')",
        "array(TIMESTAMP '1900-01-01 00:00:00', TIMESTAMP '2027-01-02 03:04:50.000100')",
    ],
)
def test_awkward_values_are_spelt_as_spark_spells_them(values, spark, partwise, tmp_path):
    rows = spark.sql(f"SELECT 1 AS id, explode({values}) AS k")
    rows.write.partitionBy("k").parquet(str(tmp_path / "spark"))
    output = partwise.write(rows.toArrow(), tmp_path, ["k"])
    assert directories(output.path) == directories(tmp_path / "spark")
