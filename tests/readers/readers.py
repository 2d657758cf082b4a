"""Other people's readers, behind one interface.

Each is told the types of the partition columns, since directory names have none. Trino and Hive,
which need a declared table, are told all the types. `read` returns columns by name.
"""

import json
import time
import urllib.request
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import count
from operator import eq, ge, gt, le, lt, ne
from pathlib import Path

import pyarrow as pa
from pyarrow import types

OPERATORS = {"=": eq, "<>": ne, "<": lt, "<=": le, ">": gt, ">=": ge}
TABLE_NUMBERS = count()
NULL_WORD = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Output:
    path: Path
    schema: pa.Schema
    keys: tuple[str, ...]

    @property
    def partition_fields(self):
        return [self.schema.field(name) for name in self.keys]

    @property
    def stored_fields(self):
        return [field for field in self.schema if field.name not in self.keys]


def sql_type(kind, dialect):
    """The type that a column is stored as. Unsigned integers become wider signed ones."""
    is_trino = dialect == "trino"
    if types.is_uint64(kind):
        return "DECIMAL(20, 0)"
    if types.is_integer(kind):
        bits = kind.bit_width * (1 if types.is_signed_integer(kind) else 2)
        return {8: "TINYINT", 16: "SMALLINT", 32: "INTEGER", 64: "BIGINT"}[bits]
    if types.is_decimal(kind):
        return f"DECIMAL({kind.precision}, {kind.scale})"
    if types.is_timestamp(kind):
        return "TIMESTAMP(9)" if is_trino else "TIMESTAMP"
    if types.is_list(kind):
        name, inner = "ARRAY", sql_type(kind.value_type, dialect)
    elif types.is_map(kind):
        name, inner = (
            "MAP",
            ", ".join(sql_type(k, dialect) for k in (kind.key_type, kind.item_type)),
        )
    elif types.is_struct(kind):
        name, inner = "ROW" if is_trino else "STRUCT", declare(kind, dialect)
    else:
        return {
            "bool": "BOOLEAN",
            "float": "REAL",
            "double": "DOUBLE",
            "date32[day]": "DATE",
            "string": "VARCHAR" if is_trino else "STRING",
            "binary": "VARBINARY" if is_trino else "BINARY",
        }[str(kind)]
    return f"{name}({inner})" if is_trino else f"{name}<{inner}>"


def declare(fields, dialect):
    quote = "`" if dialect == "spark" else '"'
    return ", ".join(f"{quote}{f.name}{quote} {sql_type(f.type, dialect)}" for f in fields)


def condition(output, where, dialect):
    """A (column, operator, value) as SQL."""
    if not where:
        return "true"
    column, operator, value = where
    if value is None:
        return f"{column} IS {'NULL' if operator == '=' else 'NOT NULL'}"
    text = {"nan": "NaN", "inf": "Infinity"}.get(str(value), value)
    kind = sql_type(output.schema.field(column).type, dialect)
    return f"{column} {operator} CAST('{text}' AS {kind})"


def columns_of(table):
    return dict(zip(table.column_names, table.columns, strict=True))


class DuckDB:
    def read(self, output, where=None):
        import duckdb

        kinds = {f.name: sql_type(f.type, "duckdb") for f in output.partition_fields}
        rows = f"read_parquet('{output.path}/**/*.parquet', hive_types = {kinds})"
        query = f"FROM {rows} WHERE {condition(output, where, 'duckdb')}"
        return columns_of(duckdb.connect().sql(query).to_arrow_table())


class Polars:
    def rows(self, output):
        import polars as pl

        kinds = pl.from_arrow(pa.schema(output.partition_fields).empty_table()).schema
        glob = f"{output.path}/**/*.parquet"
        return pl.scan_parquet(glob, hive_partitioning=True, hive_schema=kinds)

    def read(self, output, where=None):
        import polars as pl

        rows = self.rows(output)
        if where:
            name, operator, value = where
            if value is None:
                rows = rows.filter(pl.col(name).is_null() == (operator == "="))
            else:
                rows = rows.filter(OPERATORS[operator](pl.col(name), value))
        return columns_of(rows.collect().to_arrow())


class PyArrow:
    def read(self, output, where=None):
        import pyarrow.dataset as ds

        keep = None
        if where:
            name, operator, value = where
            keep = ds.field(name).is_null() if operator == "=" else ds.field(name).is_valid()
            if value is not None:
                value = pa.scalar(value, output.schema.field(name).type)
                keep = OPERATORS[operator](ds.field(name), value)
        # It cannot parse a decimal from a directory's name.
        keys = output.partition_fields
        keys = [key.with_type(pa.string()) if types.is_decimal(key.type) else key for key in keys]
        directories = ds.partitioning(pa.schema(keys), flavor="hive")
        return columns_of(ds.dataset(output.path, partitioning=directories).to_table(filter=keep))


class DataFusion:
    def read(self, output, where=None):
        from datafusion import SessionContext

        context = SessionContext()
        # It does not know Hive's word for null, so the keys must be read as text.
        keys = [(name, pa.string()) for name in output.keys]
        context.register_parquet("t", f"{output.path}/", table_partition_cols=keys)
        typed = ", ".join(
            f"CAST(nullif({key.name}, '{NULL_WORD}') AS {sql_type(key.type, '')}) AS {key.name}"
            for key in output.partition_fields
        )
        query = f"SELECT * REPLACE ({typed}) FROM t WHERE {condition(output, where, 'datafusion')}"
        return columns_of(context.sql(query).to_arrow_table())


class Spark:
    def __init__(self, session):
        self.session = session

    def rows(self, output):
        # The files' own schema is Spark's to work out.
        stored = self.session.read.parquet(str(output.path)).drop(*output.keys).schema.toDDL()
        schema = f"{stored}, {declare(output.partition_fields, 'spark')}"
        return self.session.read.schema(schema).parquet(str(output.path))

    def read(self, output, where=None):
        return columns_of(self.rows(output).where(condition(output, where, "spark")).toArrow())


class Hive(Spark):
    """Hive 2.3's own Parquet SerDe, which Spark bundles and is set to use for Hive tables."""

    def __init__(self, session):
        super().__init__(session.newSession())
        # Spark casts the word for null to the partition column's type, which ANSI mode refuses.
        self.session.conf.set("spark.sql.ansi.enabled", "false")
        self.table = cache(self.create)

    def create(self, output):
        name = f"t{next(TABLE_NUMBERS)}"
        self.session.sql(
            f"""CREATE EXTERNAL TABLE {name} ({declare(output.stored_fields, "spark")})
            PARTITIONED BY ({declare(output.partition_fields, "spark")})
            STORED AS PARQUET LOCATION '{output.path}'"""
        )
        self.session.sql(f"MSCK REPAIR TABLE {name}")
        plan = self.session.sql(f"EXPLAIN SELECT * FROM {name}").first()[0]
        assert "Scan hive" in plan, f"Spark is not reading through the SerDe: {plan}"
        return name

    def rows(self, output):
        return self.session.table(self.table(output))

    def read(self, output, where=None):
        columns = super().read(output, where)
        # In a partition column of text, the word for null comes back as it is.
        for key in output.keys:
            columns[key] = [None if v == NULL_WORD else v for v in columns[key].to_pylist()]
        return columns


class Trino:
    def __init__(self, address):
        self.address = address
        self.table = cache(self.create)
        self.query("CREATE SCHEMA IF NOT EXISTS hive.readers")
        # For some seconds after its start, the server has not found itself as a worker.
        for _ in range(120):
            with suppress(AssertionError):
                self.query("CREATE TABLE IF NOT EXISTS hive.readers.probe AS SELECT 1 AS n")
                self.query("SELECT * FROM hive.readers.probe")
                break
            time.sleep(0.5)

    def query(self, statement):
        headers = {"X-Trino-User": "test", "X-Trino-Client-Capabilities": "PARAMETRIC_DATETIME"}
        url, body, rows = f"{self.address}/v1/statement", statement.encode(), []
        while url:
            with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as response:
                page = json.load(response)
            assert "error" not in page, page["error"]["message"]
            rows += page.get("data", [])
            url, body = page.get("nextUri"), None
        return {c["name"]: [row[i] for row in rows] for i, c in enumerate(page.get("columns", []))}

    def create(self, output):
        name = f"t{next(TABLE_NUMBERS)}"
        # A partition column can be a timestamp only in a catalog that cuts all to milliseconds.
        keys = output.partition_fields
        keys = [key.with_type(pa.string()) if types.is_timestamp(key.type) else key for key in keys]
        columns = declare(output.stored_fields + keys, "trino")
        self.query(
            f"""CREATE TABLE hive.readers.{name} ({columns}) WITH (format = 'PARQUET',
            external_location = 'file://{output.path}',
            partitioned_by = ARRAY{list(output.keys)})"""
        )
        self.query(f"CALL hive.system.sync_partition_metadata('readers', '{name}', 'ADD')")
        return f"hive.readers.{name}"

    def read(self, output, where=None):
        test = condition(output, where, "trino")
        return self.query(f"SELECT * FROM {self.table(output)} WHERE {test}")
