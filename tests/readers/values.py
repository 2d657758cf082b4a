"""Comparing what a reader returned with what was written, whatever types it returned it in."""

import base64
import json
from datetime import UTC, date, datetime
from decimal import Decimal
from struct import pack, unpack

import pyarrow as pa
from pyarrow import types


def plain(value, kind):
    """A value of type `kind` in one form that `==` can judge. Trino gives many as text."""
    if value is None:
        return None
    if types.is_floating(kind):
        number = unpack("f", pack("f", float(value)))[0] if kind == pa.float32() else float(value)
        # As text, NaN equals itself and -0.0 differs from 0.0.
        return repr(number)
    if types.is_decimal(kind) or types.is_uint64(kind):
        return Decimal(value)
    if types.is_timestamp(kind):
        time = datetime.fromisoformat(value) if isinstance(value, str) else value
        return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
    if types.is_date(kind):
        return date.fromisoformat(value) if isinstance(value, str) else value
    if types.is_binary(kind):
        return base64.b64decode(value) if isinstance(value, str) else value
    if types.is_list(kind):
        return [plain(item, kind.value_type) for item in value]
    if types.is_struct(kind):
        items = [value[field.name] for field in kind] if isinstance(value, dict) else value
        return [plain(item, field.type) for item, field in zip(items, kind, strict=True)]
    if types.is_map(kind):
        pairs = value.items() if isinstance(value, dict) else value
        pairs = (pair.values() if isinstance(pair, dict) else pair for pair in pairs)
        return {key: plain(item, kind.item_type) for key, item in pairs}
    return value


def differences(columns, expected):
    """For each column that differs, its first wrong row. Rows are matched by their `id`."""
    ids = listed(columns["id"])
    assert sorted(ids) == expected["id"].to_pylist(), "rows are missing, or there twice"
    found = {}
    for field, right in zip(expected.schema, expected.take(ids).columns, strict=True):
        if is_same_array(columns[field.name], right):
            continue
        for row, got, wanted in zip(ids, listed(columns[field.name]), listed(right), strict=True):
            if plain(got, field.type) != plain(wanted, field.type):
                found[field.name] = f"row {row} is {got!r:.200}, not {wanted!r:.200}"
                break
    return json.dumps(found, indent=1, ensure_ascii=False) if found else ""


def listed(column):
    return column if isinstance(column, list) else column.to_pylist()


def is_same_array(column, right):
    """A shortcut for the usual case. Arrow's equality is too lax for floats."""
    return (
        not isinstance(column, list)
        and not types.is_floating(right.type)
        and column.type == right.type
        and column.equals(right)
    )
