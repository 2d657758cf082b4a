"""A table of every supported type, with the kinds of data that lead to each encoding."""

import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa

NAN, INF = float("nan"), float("inf")
EPOCH = datetime(1970, 1, 1)

# More than one page of each column.
ROWS = 70_000

KEYS = {
    "k_text": (
        pa.string(),
        [
            "a",
            None,
            "a/b",
            "x=y",
            "5%",
            "a%2Fb",
            "Köln",
            "a b",
            "..",
            "李雷",
            "o'k",
            'q"#:?*',
            "a+b",
        ],
    ),
    "k_int": (pa.int64(), [1, 0, -7, None, 2**63 - 1, -(2**63)]),
    "k_date": (pa.date32(), [date(2027, 1, 2), date(1969, 12, 31), None, date(9999, 12, 31)]),
    "k_time": (
        pa.timestamp("us"),
        [
            datetime(2027, 1, 2, 3, 4, 5),
            None,
            datetime(2027, 1, 2),
            datetime(1969, 12, 31, 23, 59, 59, 120000),
            datetime(2027, 1, 2, 3, 4, 5, 123456),
        ],
    ),
    "k_flag": (pa.bool_(), [True, False, None]),
    "k_decimal": (
        pa.decimal128(9, 2),
        [Decimal("12.50"), Decimal("-0.01"), Decimal("0.00"), None, Decimal("9999999.99")],
    ),
}
# These rows go to partitions of their own. All later ones share the first.
SCATTERED_ROWS = 14


def integers(bits, is_signed=True):
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if is_signed else (0, 2**bits - 1)
    return [low, high, 0, 1], lambda rng: rng.randint(low, high)


def decimals(digits, scale):
    def value(units):
        return Decimal(f"{units}E-{scale}")

    most = 10**digits - 1
    edges = [value(units) for units in (most, -most, 0, -1, 128)]
    return pa.decimal128(digits, scale), edges, lambda rng: value(rng.randint(-most, most))


def text(rng):
    return "".join(rng.choices('abc é李🙂,"\n', k=rng.randrange(24)))


def kinds(first_year):
    """Each type, with its edge values and a maker of random ones."""
    first, last = datetime(first_year, 1, 1), datetime(9999, 12, 31, 23, 59, 59, 999999)
    times = [first, last, EPOCH, EPOCH - timedelta(microseconds=1), datetime(1950, 6, 1, 12)]

    def time(rng):
        return EPOCH + timedelta(microseconds=rng.randint(-(2 * 10**15), 4 * 10**15))

    def maybe(rng, value):
        return None if rng.random() < 0.2 else value

    def numbers(rng):
        return [maybe(rng, rng.randrange(1000)) for _ in range(rng.randrange(4))]

    def record(rng):
        price = Decimal(rng.randrange(10**6)) / 100
        return {"n": maybe(rng, rng.randrange(99)), "at": maybe(rng, time(rng)), "price": price}

    floats = [NAN, INF, -INF, 0.0, -0.0, 1.5]
    fields = pa.struct(
        [("n", pa.int32()), ("at", pa.timestamp("us")), ("price", pa.decimal128(9, 2))]
    )
    return {
        "flag": (pa.bool_(), [True, False], lambda rng: rng.random() < 0.5),
        **{
            f"i{bits}": (pa.type_for_alias(f"i{bits // 8}"), *integers(bits))
            for bits in (8, 16, 32, 64)
        },
        **{
            f"u{bits}": (pa.type_for_alias(f"u{bits // 8}"), *integers(bits, False))
            for bits in (8, 16, 32)
        },
        "u64": (pa.uint64(), *integers(64, False)),
        "f32": (pa.float32(), [*floats, 3.4028234e38, 1e-45], lambda rng: rng.gauss(0, 1e6)),
        "f64": (pa.float64(), [*floats, 1.7976931348623157e308, 5e-324], lambda rng: rng.random()),
        "d5": decimals(5, 2),
        "d18": decimals(18, 0),
        "d38": decimals(38, 10),
        "text": (pa.string(), ["", " ", "NULL", "a\0b", "é" * 300, "\U0010ffff"], text),
        "bytes": (pa.binary(), [b"", b"\0", b"\xff" * 100], lambda rng: rng.randbytes(9)),
        "day": (pa.date32(), [t.date() for t in times], lambda rng: time(rng).date()),
        "clock": (pa.timestamp("us"), times, time),
        "instant": (pa.timestamp("us", "UTC"), [t.replace(tzinfo=UTC) for t in times], time),
        "second": (pa.timestamp("s"), [first, EPOCH], lambda rng: time(rng).replace(microsecond=0)),
        "numbers": (pa.list_(pa.int64()), [[], [None], [1, None, -(2**63)]], numbers),
        "record": (fields, [{"n": None, "at": None, "price": None}], record),
        "records": (pa.list_(fields), [[], [None]], lambda rng: [record(rng)]),
        "grid": (pa.list_(pa.list_(pa.int64())), [[[]], [None, [1]]], lambda rng: [numbers(rng)]),
        "words": (pa.list_(pa.string()), [[], [None], [""]], lambda rng: [text(rng), text(rng)]),
        "reals": (pa.list_(pa.float64()), [[], floats], lambda rng: [rng.random()]),
        "lookup": (
            pa.map_(pa.string(), pa.float64()),
            [[], [("a", None), ("b", NAN)]],
            lambda rng: [("k", rng.random())],
        ),
    }


def every_type(first_year):
    rng = random.Random(5)
    columns = {"id": pa.array(range(ROWS))}
    for name, (kind, edges, make) in kinds(first_year).items():
        cycle = [*edges, None]
        few = [cycle[row % len(cycle)] for row in range(ROWS)]
        # The edges come twice: each alone in a part, and among the many rows of the large one.
        many = few[: 3 * SCATTERED_ROWS]
        many += [None if rng.random() < 0.05 else make(rng) for _ in range(ROWS - len(many))]
        columns[f"many_{name}"] = pa.array(many, kind)
        if not pa.types.is_nested(kind):
            columns[f"few_{name}"] = pa.array(few, kind)
    rising = [row * 1000 + rng.randrange(5000) - 10**6 for row in range(ROWS)]
    columns |= {
        "rising": pa.array(rising, pa.int32()),
        "rising_time": pa.array(rising, pa.timestamp("us")),
        "falling": pa.array([None if n % 7 == 0 else -n * 10**6 for n in rising]),
        "spread32": pa.array([rng.randrange(-(2**28), 2**28) for _ in rising], pa.int32()),
        "spread64": pa.array([rng.randrange(-(2**60), 2**60) for _ in rising]),
        "sorted_text": pa.array([f"https://example.org/page/{row:08}" for row in range(ROWS)]),
        "prices": pa.array([rng.randrange(10**5) / 100 for _ in rising]),
        "constant": pa.array([7] * ROWS),
        "no_number": pa.nulls(ROWS, pa.int64()),
        "no_text": pa.nulls(ROWS, pa.string()),
    }
    for name, (kind, values) in KEYS.items():
        scattered = [values[row % len(values)] for row in range(1, SCATTERED_ROWS + 1)]
        columns[name] = pa.array(scattered + values[:1] * (ROWS - SCATTERED_ROWS), kind)
    return pa.table(columns)
