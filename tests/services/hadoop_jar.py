"""Makes Trino's relocated Hadoop jar use the stock builds of the libraries that it trimmed."""

import io
import zipfile
from pathlib import Path

SHADE = "io/trino/hadoop/$internal/"
LIBRARIES = ("org/eclipse/jetty", "org/slf4j", "org/apache/commons/math3")
RENAMES = [
    ((SHADE + library).replace("/", mark).encode(), library.replace("/", mark).encode())
    for library in LIBRARIES
    for mark in "/."
]

# A class file's constants, by tag (The Java Virtual Machine Specification, section 4.4).
TEXT = 1
TAKES_TWO_SLOTS = (5, 6)
BYTES_AFTER_TAG = {
    **dict.fromkeys((7, 8, 16, 19, 20), 2),
    15: 3,
    **dict.fromkeys((3, 4, 9, 10, 11, 12, 17, 18), 4),
    **dict.fromkeys(TAKES_TWO_SLOTS, 8),
}


def rename_in_class(code: bytes) -> bytes:
    """Every name in a class is a text constant, and nothing refers to one by its byte offset."""
    source = io.BytesIO(code)
    result = bytearray(source.read(10))
    slots = int.from_bytes(result[8:]) - 1
    while slots:
        (tag,) = source.read(1)
        result.append(tag)
        slots -= 2 if tag in TAKES_TWO_SLOTS else 1
        if tag != TEXT:
            result += source.read(BYTES_AFTER_TAG[tag])
            continue
        text = source.read(int.from_bytes(source.read(2)))
        for shaded, stock in RENAMES:
            text = text.replace(shaded, stock)
        result += len(text).to_bytes(2) + text
    return bytes(result) + source.read()


def unshade(source: Path, target: Path) -> None:
    trimmed = tuple(SHADE + library for library in LIBRARIES)
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            if name.startswith(trimmed):
                continue
            content = old.read(name)
            if name.endswith(".class") and any(shaded in content for shaded, _ in RENAMES):
                content = rename_in_class(content)
            new.writestr(name, content)
