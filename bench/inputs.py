"""The files that sections train on. Each is made once a run, and is small in the quick mode."""

import gzip
import itertools
import os
from pathlib import Path
from typing import NamedTuple

import click_log
import numpy as np
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import NDArray
from section import Bench, Skipped

NEWS = "news/news.txt.gz"
NEWS_LINES, WORDS_A_LINE = 306_000, 22
FASHION = Path("/usr/share/datasets/fashion-mnist")


def made_up_text(lines: int) -> list[bytes]:
    """Words of random letters that follow Zipf's law. The frequent ones are the shorter."""
    random, count = np.random.default_rng(1), 150_000
    lengths = 2 + random.poisson(np.log(np.arange(1, count + 1)) / 2)
    letters = random.integers(ord("a"), ord("z") + 1, (count, lengths.max()), np.uint8)
    words = [row[:length].tobytes() for row, length in zip(letters, lengths, strict=True)]
    ranks = (count ** random.random((lines, WORDS_A_LINE))).astype(int) - 1
    return [b" ".join([words[rank] for rank in line]) + b"\n" for line in ranks.tolist()]


def has_news(bench: Bench) -> bool:
    return (bench.data / NEWS).exists()


def corpus(bench: Bench, lines: int | None = None) -> Path:
    """The news corpus or its first lines, unpacked. Where it is absent, as much made-up text."""
    lines = lines or bench.size(None, quick=6000)
    path = bench.cache / f"corpus-{lines or 'all'}.txt"
    if not has_news(bench):
        bench.note(f"The text is made up, since there is no {NEWS} among the data sets.")
    if not path.exists() and has_news(bench):
        with gzip.open(bench.data / NEWS) as news:
            path.write_bytes(b"".join(itertools.islice(news, lines)))
    elif not path.exists():
        path.write_bytes(b"".join(made_up_text(lines or NEWS_LINES)))
    return path


def clicks(bench: Bench) -> dict[str, Path]:
    """The same rows in each format."""
    stem = bench.cache / "clicks"
    if not stem.with_suffix(".svm").exists():
        click_log.write(stem, bench.size(1_000_000, quick=50_000), click_log.FIRST_TRAINING_SEED)
        os.sync()  # or the writing would go on during the timing
    return {"LIBSVM": stem.with_suffix(".svm"), "CSV": stem.with_suffix(".csv")}


def clicks_as_parquet(bench: Bench) -> Path:
    """With pyarrow's defaults, and the ids as strings."""
    source = clicks(bench)["CSV"]
    path = source.with_suffix(".parquet")
    if not path.exists():
        types = {f"field{i}": pyarrow.string() for i in range(len(click_log.FIELDS))}
        options = pyarrow.csv.ConvertOptions(column_types=types)
        pyarrow.parquet.write_table(pyarrow.csv.read_csv(source, convert_options=options), path)
        os.sync()
    return path


class Images(NamedTuple):
    pixels: Path
    labels: Path

    def arguments(self) -> list[object]:
        return [self.pixels, "--labels", self.labels]

    def read(self) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        pixels, labels = (gzip.decompress(path.read_bytes()) for path in self)
        images = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 28, 28)
        return images, np.frombuffer(labels, np.uint8, offset=8)

    def resized(self, count: int, folder: Path, packed: bool = False) -> "Images":
        """A copy, cut short or repeated to have so many."""
        copy = Images(folder / f"{count}-images", folder / f"{count}-labels")
        for path, values in zip(copy, self.read(), strict=True):
            shape = count, *values.shape[1:]
            head = bytes([0, 0, 8, len(shape)]) + np.array(shape, ">u4").tobytes()
            contents = head + np.resize(values, shape).tobytes()
            path.write_bytes(gzip.compress(contents, 1) if packed else contents)
        return copy


def fashion(part: str) -> Images:
    """`part` is train or t10k."""
    if not FASHION.exists():
        raise Skipped(f"there is no {FASHION}; on Debian it is dataset-fashion-mnist")
    return Images(
        FASHION / f"{part}-images-idx3-ubyte.gz", FASHION / f"{part}-labels-idx1-ubyte.gz"
    )


def images(bench: Bench) -> Images:
    """Fashion-MNIST's training set, gzipped."""
    whole = fashion("train")
    return whole.resized(6000, bench.folder, packed=True) if bench.quick else whole
