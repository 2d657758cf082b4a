"""Where things are kept, and how the tools get there."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

BENCHES = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
DATA = CACHE / "partwise-bench"

# Spark and Flink pin libraries that clash with the other peers', so each lives apart.
ENVIRONMENTS = {
    "peers": (CACHE / "partwise-peers", ["-r", str(BENCHES / "requirements.txt")]),
    "spark": (CACHE / "partwise-services" / "spark", ["pyspark==4.3.0"]),
    "flink": (CACHE / "partwise-flink", ["apache-flink==2.4.0"]),
}


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@cache
def python(environment: str = "peers") -> Path:
    """The interpreter of an environment, with its packages installed."""
    folder, packages = ENVIRONMENTS[environment]
    if not (folder / "bin" / "pip").exists():
        note(f"installing {folder}")
        create = [sys.executable, "-m", "venv", str(folder)]
        if environment == "flink":
            # PyFlink has no build for a later Python.
            create = ["micromamba", "create", "-qy", "-p", str(folder), "-c", "conda-forge"]
            create += ["python=3.13", "pip"]
        subprocess.run(create, check=True)
    install = [str(folder / "bin" / "pip"), "install", "-q", "--disable-pip-version-check"]
    subprocess.run(install + packages, check=True)
    return folder / "bin" / "python"


def module(name: str, *arguments: object, environment: str = "peers") -> list[str]:
    """The command that runs one of this package's modules in an environment."""
    return [str(python(environment)), "-m", f"racing.{name}", *map(str, arguments)]


def build(kind: str, name: str) -> Path:
    """Builds a `bin` or a `bench` for release, and returns its executable."""
    command = ["cargo", "build", "--release", "--locked", f"--{kind}", name]
    command.append("--message-format=json-render-diagnostics")
    built = subprocess.run(command, cwd=BENCHES.parent, check=True, stdout=subprocess.PIPE)
    messages = map(json.loads, built.stdout.splitlines())
    return next(
        Path(message["executable"])
        for message in messages
        if message.get("executable") and message["target"]["name"] == name
    )


def dataset(name: str) -> Path:
    """An input file or folder, which is made on first use."""
    if not (DATA / name).exists():
        note(f"making {DATA / name}")
        subprocess.run(module("data", name), check=True)
    return DATA / name
