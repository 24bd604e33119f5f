"""Embed a file of texts on every core: batches by weight, a model for each worker, and a journal.

    python examples/embeddings.py TEXTS.txt VECTORS.jsonl

Each line of the file is a text. Run the same command again to go on where it stopped, or after
adding lines anywhere: the journal knows each text, so only the new ones are embedded.

The model is a stand-in, not a trained one: it adds up a random vector for each word, chosen by the
word's hash. Like a real one, it is slow to load and refuses a batch that has too many tokens.
It needs numpy and the `process` extra.
"""

import argparse
import json
import os
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy
from numpy.typing import NDArray

from cuepool import Batch, PoolError, blocking, per_worker

MAX_TEXTS = 64
MAX_TOKENS = 2000

Line = tuple[int, str]  # its number and its text
Vector = NDArray[numpy.float32]


class HashingModel:
    def __init__(self) -> None:
        print(f"process {os.getpid()} loads the model")
        time.sleep(0.3)
        self._table = numpy.random.default_rng(0).standard_normal((50_000, 32))

    def embed(self, texts: list[str]) -> list[Vector]:
        if sum(map(count_tokens, texts)) > MAX_TOKENS:
            raise ValueError("too many tokens in one batch")
        return [self._embed_one(text) for text in texts]

    def _embed_one(self, text: str) -> Vector:
        rows = [zlib.crc32(word.encode()) % len(self._table) for word in text.lower().split()]
        vector = self._table[rows].sum(axis=0)
        return numpy.asarray(vector / numpy.linalg.norm(vector), numpy.float32)


model = per_worker(HashingModel)


def count_tokens(text: str) -> int:
    return len(text.split())


def embed(texts: list[str]) -> list[Vector]:
    return model().embed(texts)


def read_lines(path: Path) -> Iterator[Line]:
    with path.open(encoding="utf-8-sig") as file:
        for number, text in enumerate(map(str.strip, file), 1):
            if count_tokens(text) > MAX_TOKENS:
                print(f"line {number} is skipped: it has more than {MAX_TOKENS} tokens")
            elif text:
                yield number, text


def embed_file(texts: Path, vectors: Path) -> int:
    count, unfinished = 0, Path(f"{vectors}.partial")
    batch = Batch(MAX_TEXTS, weight=count_tokens, max_weight=MAX_TOKENS)
    with (
        blocking.Pool(os.cpu_count() or 1, executor="process") as pool,
        unfinished.open("w", encoding="utf-8") as output,
    ):
        for number, vector in (
            blocking.stream(read_lines(texts))
            .map(lambda line: line[1])  # an inserted line changes the numbers, and not the texts
            .map_async(embed, batch=batch, pool=pool, journal=f"{vectors}.journal.jsonl")
            .map(lambda vector, ctx: (ctx.input[0], vector))
        ):
            rounded = [round(it, 5) for it in vector.tolist()]
            print(json.dumps({"line": number, "vector": rounded}), file=output)
            count += 1
    unfinished.replace(vectors)
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description="Embed each line of a file.")
    parser.add_argument("texts", type=Path)
    parser.add_argument("vectors", type=Path)
    given = parser.parse_args()
    if given.vectors.resolve() == given.texts.resolve():
        parser.error("the vectors would overwrite the texts: name another file")
    try:
        print(f"{embed_file(given.texts, given.vectors)} texts embedded")
    except UnicodeDecodeError:
        sys.exit(f"{given.texts} is not UTF-8")
    except (OSError, PoolError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
