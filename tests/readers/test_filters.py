"""Statistics never make a reader skip a row that a filter wants.

Readers disagree about NaN and -0.0, so each is its own oracle: its answer must be the one that it
gives on the same rows stored with no statistics.
"""

from dataclasses import replace
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

from samples import INF, NAN
from values import listed

LONG = "é" * 40

# Each inner list is what one part holds.
PARTS = {
    "number": [[1.0, NAN], [NAN, NAN], [-0.0, -0.0], [0.0, 2.0], [-INF, INF], [None, None]],
    "whole": [[-(2**63), -1], [0, 5], [5, 5], [2**63 - 1, None], [None, None], [-3, 3]],
    "price": [["-1.28", "1.27"], ["1.28", "2.56"], ["-9.99", "-0.01"], [None, "0.00"]] * 2,
    "word": [
        ["a", "é"],
        ["z", "🙂"],
        [LONG + "a", LONG + "b"],
        ["", None],
        ["\U0010ffff" * 20, "Z"],
        ["abcdefgh", "abcdefghi"],
    ],
    "day": [[date(1969, 12, 31), date(1970, 1, 1)], [date(1901, 1, 1), None]] * 3,
    "clock": [[datetime(1969, 12, 31, 23), datetime(2027, 1, 2)], [datetime(1950, 1, 1), None]] * 3,
    "flag": [[True, True], [False, None], [True, False]] * 2,
}

FILTERS = [
    ("number", ">", 1.5),
    ("number", "<>", 1.0),
    ("number", ">=", 0.0),
    ("number", "<=", -0.0),
    ("number", "=", 0.0),
    ("number", "=", NAN),
    ("number", "=", None),
    ("whole", "<", 0),
    ("whole", "=", 2**63 - 1),
    ("whole", "<>", None),
    ("price", "<", Decimal("0.00")),
    ("price", ">=", Decimal("1.28")),
    ("word", ">", "z"),
    ("word", "=", LONG + "b"),
    ("word", "=", "\U0010ffff" * 20),
    ("word", "=", "abcdefghi"),
    ("word", "<=", ""),
    ("day", "<", date(1970, 1, 1)),
    ("clock", "<", datetime(1970, 1, 1)),
    ("flag", "=", False),
]


def sample():
    columns = {name: [v for part in parts[:6] for v in part] for name, parts in PARTS.items()}
    prices = [text and Decimal(text) for text in columns["price"]]
    columns["price"] = pa.array(prices, pa.decimal128(9, 2))
    return pa.table({"id": range(12), **columns, "k": [row // 2 for row in range(12)]})


def without_statistics(output, table, folder, has_int96):
    pq.write_to_dataset(
        table,
        folder,
        partition_cols=["k"],
        write_statistics=False,
        use_dictionary=False,
        use_deprecated_int96_timestamps=has_int96,
    )
    return replace(output, path=folder)


def test_filters_find_the_same_rows_as_with_no_statistics(reader, flags, partwise, tmp_path):
    table = sample()
    output = partwise.write(table, tmp_path, ["k"], *flags)
    oracle = without_statistics(output, table, tmp_path / "oracle", bool(flags))
    found, right = (
        {where: sorted(listed(reader.read(source, where)["id"])) for where in FILTERS}
        for source in (output, oracle)
    )
    assert found == right
    assert all(0 < len(ids) < 12 for where, ids in right.items() if where[2] is not NAN), right


def test_there_are_statistics_to_filter_by(partwise, tmp_path):
    output = partwise.write(sample(), tmp_path, ["k"])
    group = pq.read_metadata(next(output.path.glob("k=3/*.parquet"))).row_group(0)
    columns = map(group.column, range(group.num_columns))
    assert all(column.statistics.has_min_max for column in columns)
