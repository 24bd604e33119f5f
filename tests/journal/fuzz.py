"""Resumes from spoilt journals, under a cap on memory and time.

python -m tests.journal.fuzz ROUNDS FOLDER
"""

import json
import logging
import os
import random
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path

from cuepool import Journal, PoolValidationError
from cuepool._journal import report

from .objects import OBJECTS
from .support import SAMPLE_FILE, exactly, resume, rewritten, sealed
from .values import SAMPLE

LINES = SAMPLE_FILE.read_bytes().splitlines(keepends=True)
OBJECT_LINES = SAMPLE_FILE.with_name("version-2-objects.jsonl").read_bytes().splitlines(True)
SCRAPS = [b"\n", b"\r", b"\0", b"\xff", b'"', b"\\", b"}", b"[" * 5000, b"9" * 5000, b"1e999"]
TAGS = [
    *("int", "float", "complex", "str", "bytes", "bytearray", "list", "tuple", "set", "frozenset"),
    *("deque", "dict", "OrderedDict", "Counter", "date", "time", "datetime", "timedelta"),
    *("timezone", "ZoneInfo", "Decimal", "UUID", "Path", "PurePosixPath", "PureWindowsPath"),
    *("eval", "getattr", "pickle"),
    *(0, 0, 0, 1, 1, 2, -1),
]
PARTS = [None, True, 0, -1, 10**10, 10**30, 1e308, "", "a", "1e999999999", "sNaN", "../a", "UTC"]
PARTS += [
    "|O",
    "<f8",
    "V0",
    "(1000000000,)f8",
    "AAAAAAAAAAA=",
    {},
    {"__class__": 1, "x": 1, "y": 2},
]
DESCRIPTIONS = [it for line in OBJECT_LINES[1:] for it in json.loads(line)["classes"]]
NAMES = [name for _, name, *_ in DESCRIPTIONS]
NAMES += [
    "os:system",
    "subprocess:Popen",
    "pickle:loads",
    "this:s",
    "venv.__main__:main",
    "a:<locals>.b",
]
NAMES += ["numpy:memmap", "numpy:object_", "builtins:type", "pydantic:BaseModel", "enum:Enum"]
RUNS_CODE = {"pickle.find_class", "os.system", "subprocess.Popen"}


def spoilt(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        size = rng.choice([0, 1, 1, 32, 200])
        data[at : at + size] = rng.choice(
            [b"", rng.randbytes(1), b"%x" % rng.randrange(16), rng.choice(SCRAPS)]
            + [data[other : other + size]] * 2
        )
    return bytes(data)


def typed(rng, depth=0):
    if depth and (depth > 3 or rng.random() < 0.6):
        return rng.choice(PARTS)
    return [rng.choice(TAGS), *(typed(rng, depth + 1) for _ in range(rng.randrange(4)))]


def forged(line, rng):
    """Its checksum is right, so it reaches the code that loads values."""
    if rng.random() < 0.5:
        return sealed(spoilt(line[: line.rindex(b',"crc"')], rng))
    return rewritten(line, encoding="typed", value=typed(rng))


def mutated(data, rng):
    """Typed data with one part replaced, at any depth."""
    if not (data and isinstance(data, list | dict)) or rng.random() < 0.2:
        return typed(rng, depth=1)
    place = rng.choice(list(data) if isinstance(data, dict) else range(len(data)))
    data[place] = mutated(data[place], rng)
    return data


def with_forged_objects(line, rng):
    fields = json.loads(line)
    classes, value = fields["classes"], mutated(fields["value"], rng)
    place, name = rng.randrange(len(classes)), rng.choice(NAMES)
    match rng.randrange(6):
        case 0:
            classes[place] = rng.choice(DESCRIPTIONS)
        case 1:
            classes[place][1] = rng.choice([name, [name, rng.choice(NAMES)]])
        case 2:
            classes = mutated(classes, rng)
    head = {name: fields[name] for name in ("hash", "occurrence", "status", "encoding")}
    return rewritten(json.dumps(head), classes=classes, value=value)


def try_objects(rng, path):
    lines = [with_forged_objects(line, rng) for line in OBJECT_LINES[1:]]
    path.write_bytes(b"".join([OBJECT_LINES[0], *lines]))
    assert all(json.loads(line) for line in report.results(str(path)))
    resume(Journal(path, name="job", redo="unloadable"), range(len(OBJECTS)))
    assert not {"this", "venv"} & sys.modules.keys()


def try_one(seed, path):
    rng = random.Random(seed)
    try_objects(rng, path)
    is_forged = seed % 2
    if is_forged:
        data = LINES[0] + b"".join(forged(line, rng) for line in LINES[1:])
    else:
        data = spoilt(b"".join([LINES[0], *rng.sample(LINES[1:], len(LINES) - 1)]), rng)
    path.write_bytes(data)
    with suppress(PoolValidationError):
        list(Journal.read(path))
    with suppress(PoolValidationError):
        list(report.summary(str(path)))
        list(report.results(str(path)))
    try:
        results, _ = resume(path, [item for item, _ in SAMPLE], lambda item: "ran")
    except PoolValidationError:
        assert path.read_bytes() == data
        return
    for result, (_, value) in zip(results, SAMPLE, strict=True):
        assert is_forged or exactly(result) in (exactly("ran"), exactly(value))


def forbid_code(event, arguments):
    if event in RUNS_CODE:
        sys.exit(f"the reader caused {event}")


def main(rounds, folder):
    logging.disable()
    os.fsync = lambda descriptor: None
    resource.setrlimit(resource.RLIMIT_DATA, (500 << 20, 500 << 20))
    sys.addaudithook(forbid_code)
    for seed in range(int(rounds)):
        signal.alarm(20)
        try:
            try_one(seed, Path(folder) / "fuzz.jsonl")
        except BaseException as error:
            error.add_note(f"with seed {seed}")
            raise


if __name__ == "__main__":
    main(*sys.argv[1:])
