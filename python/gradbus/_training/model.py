from __future__ import annotations

import difflib
import functools
import os
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._command import run_command
from .._convert import Array
from .._errors import InvalidArgument, NotFound
from .._flags import Flags
from .._folder import PrivateFolder, private_folder
from .._wire import Fields
from .data import as_path, hand_over_rows, hand_over_text, is_path
from .layout import Layout
from .model_file import VECTORS, ModelFile
from .recommend import recommend
from .sentences import JOINED

# The latest version of each format that this release reads.
_VERSIONS = {VECTORS: 1, "gradbus.clicks": 2, "gradbus.mlp": 2}
_SUGGESTED_FROM = 50_000


class TrainedModel:
    """A model from `train` or `load`. It is all in memory, needs no cluster, and pickles."""

    def __init__(
        self,
        file: ModelFile,
        history: dict[str, dict[str, Array]] | None = None,
        report: Fields | None = None,
    ) -> None:
        self._file = file
        self.history = history or {}  # the curves under "train" and "valid"; empty after `load`
        self.report = report or {}  # what `gradbus train --json` prints

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainedModel, (self._file, self.history, self.report)

    def __repr__(self) -> str:
        if self._file.format == VECTORS:
            count, dim = self.vectors.shape
            return f"<gradbus.TrainedModel {self.kind}: {count} vectors of {dim}>"
        label = Layout.of(self._file).label
        return f"<gradbus.TrainedModel {self.kind}{f': predicts {label!r}' if label else ''}>"

    @property
    def kind(self) -> str:
        """As given to `train`, or "vectors" if the file doesn't tell."""
        if self._file.format == VECTORS:
            return str(self._file.settings.get("trainer", "vectors"))
        if self._file.format == "gradbus.mlp":
            return "mlp"
        return "fm" if self._file.settings.get("dim") else "logistic"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a .safetensors file. Vectors can also be .bin, .txt or .vec."""
        path = as_path(path)
        if path.lower().endswith(".safetensors"):
            self._file.save(path)
        elif self._file.format != VECTORS:
            raise InvalidArgument(f"{path}: the model's file must end in .safetensors")
        else:
            with self._handed_over() as (folder, model):
                _convert(model, path, folder)

    # Models of rows

    @property
    def classes(self) -> Array | None:
        """A classifier's labels, in the order of the columns of `predict_proba`."""
        names = self._file.settings.get("classes")
        return Layout.of(self._file).classes(names) if names else None

    def evaluate(self, data: Any, labels: Any = None, **flags: Any) -> dict[str, Any]:
        """The metrics of `gradbus eval`, whose flags are the keywords."""
        command = Flags("eval")
        command.check(flags)
        with self._handed_over() as (folder, model):
            if self._file.format == VECTORS:
                path = hand_over_text(folder, "data", data if is_path(data) else _spelled(data))
            else:
                layout = Layout.of(self._file)
                weight = flags.pop("weight", None)
                regresses = self.classes is None
                path = hand_over_rows(folder, "data", data, labels, weight, layout, regresses)
                flags = {**flags, **path.keywords}
            arguments = [model, path.only_path("evaluate")]
            metrics = run_command(command, arguments, flags, folder=folder).result
        # JSON has no numbers for these.
        odd = ("NaN", "Infinity", "-Infinity")
        return {name: float(value) if value in odd else value for name, value in metrics.items()}

    def predict(self, data: Any, **flags: Any) -> Array:
        """For each row a classifier's label, a regression's value, or an auto-encoder's code.

        The keywords are the flags of `gradbus predict`.
        """
        values, classes = self._scores(data, flags), self.classes
        if classes is None:
            return values if self._file.settings.get("task") == "autoencode" else values[:, 0]
        labels: Array = classes[values.argmax(axis=1)]
        skipped = np.isnan(values[:, 0])
        if skipped.any():
            labels = labels.astype(object)
            labels[skipped] = None
        return labels

    def predict_proba(self, data: Any, **flags: Any) -> Array:
        """A row of probabilities for each row of data, with a column for each of `classes`."""
        if self.classes is None:
            raise InvalidArgument(f"this {self.kind} model is no classifier", "unsupported")
        return self._scores(data, flags)

    def recommend(self, column: str, given: Any = None, top: int = 10, **flags: Any) -> list[Any]:
        """The values of `column` that score highest beside the `given` ones, with their scores.

        `given` is one query, such as `{"user": 7}`, or a table of them; then each of its rows gets
        a list. Pairs that were seen in training are left out. The keywords are the flags of
        `gradbus recommend`.
        """
        if self.kind not in ("fm", "logistic"):
            raise InvalidArgument(f"{self.kind} models don't recommend; train 'fm'", "unsupported")
        with self._handed_over() as (folder, model):
            layout = Layout.of(self._file)
            return recommend(folder, model, layout, str(column), given, {**flags, "top": top})

    def _scores(self, data: Any, flags: dict[str, Any]) -> Array:
        if self._file.format == VECTORS:
            raise InvalidArgument("vectors predict nothing; see `similar`", "unsupported")
        command = Flags("predict")
        command.check(flags)
        blocks = []
        with self._handed_over() as (folder, model):
            handed = hand_over_rows(folder, "data", data, None, None, Layout.of(self._file))
            stored = folder.file("predictions.npy")
            for path in handed.paths:
                outcome = run_command(
                    command, [model, path], flags, folder=folder, more_words=[f"--npy={stored}"]
                )
                blocks.append(np.load(stored))
        values: Array = np.concatenate(blocks) if len(blocks) > 1 else blocks[0]
        names = self._file.settings.get("classes") or []
        if len(names) == 2 and values.shape[1] == 1:  # a click model scores only one
            is_second = outcome.of_type("classes")[0]["classes"] == names[1:]
            values = np.hstack([1 - values, values] if is_second else [values, 1 - values])
        return values

    @contextmanager
    def _handed_over(self) -> Iterator[tuple[PrivateFolder, str]]:
        """A folder, and the model's path in it."""
        with private_folder() as folder:
            yield folder, self._file.hand_over(folder.file("model.safetensors"))

    # Models of vectors

    @property
    def vectors(self) -> Array:
        """A read-only row for each of `names`."""
        if self._file.format != VECTORS:
            raise _NoVectors(f"a model of the kind {self.kind} has no named vectors")
        return self._file.tensor("vectors")

    @functools.cached_property
    def names(self) -> list[Any]:
        """The words or nodes, the most frequent first. They are integers if they were given so."""
        words = self._words
        return list(map(int, words)) if self._file.types.get("integer_names") else list(words)

    def __contains__(self, name: object) -> bool:
        return self._find(name) is not None

    def vector(self, name: str | int) -> Array:
        row = self._find(name)
        if row is None:
            raise NotFound(f"{name!r} is not among the model's {len(self._words)} names")
        return np.array(self.vectors[row])

    def similar(self, to: str | int | ArrayLike, top: int = 10) -> list[tuple[Any, float]]:
        """The names nearest to a name or a vector, best first, with their cosines."""
        vectors, row = self.vectors, None
        if top < 1:
            raise InvalidArgument(f"top must be at least 1, not {top}", "out_of_range")
        if np.ndim(to) == 0:
            row = self._find(to)
            if row is None:
                raise self._unknown(to)
        query = vectors[row] if row is not None else _as_vector(to, vectors.shape[1])
        unit = query / (np.linalg.norm(query.astype(float)) or 1)
        scores = vectors @ unit.astype(np.float32) / self._lengths
        if row is not None:
            scores[row] = -np.inf
        top = min(top, len(scores) - (row is not None))
        best = np.argpartition(-scores, top - 1)[:top] if top else np.empty(0, int)
        best = best[np.lexsort((best, -scores[best]))]
        return [(self.names[index], float(scores[index])) for index in best]

    @functools.cached_property
    def _words(self) -> list[str]:
        count = len(self.vectors)
        words = self._file.tensor("words").tobytes().decode(errors="replace").split("\n")[:-1]
        if len(words) != count:
            raise InvalidArgument("the model's words do not match its vectors", "malformed")
        return words

    @functools.cached_property
    def _rows(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self._words)}

    @functools.cached_property
    def _lengths(self) -> Array:
        lengths = np.sqrt(np.einsum("ij,ij->i", self.vectors, self.vectors, dtype=float))
        return np.where(lengths > 0, lengths, 1)

    def _find(self, name: object) -> int | None:
        text = str(name)
        as_trained = unicodedata.normalize("NFC", text.translate(JOINED))
        return self._rows.get(text, self._rows.get(as_trained))

    def _unknown(self, name: object) -> NotFound:
        close = difflib.get_close_matches(str(name), self._words[:_SUGGESTED_FROM], 3, 0.75)
        hint = f"; close spellings: {', '.join(map(repr, close))}" if close else ""
        if not close and self.kind == "word2vec":
            hint = "; training leaves out words seen under min_count times"
        return NotFound(f"{name!r} is not among the model's {len(self._words)} names{hint}")


class _NoVectors(InvalidArgument, AttributeError):
    """So that `hasattr` and debuggers can look at any model."""


def _as_vector(values: Any, dim: int) -> Array:
    array = np.asarray(values)
    if array.dtype.kind not in "iuf" or array.shape != (dim,) or not np.isfinite(array).all():
        raise InvalidArgument(f"expected a name, or a vector of {dim} finite numbers")
    return array


def _spelled(rows: Any) -> Any:
    """Scored pairs of words, or analogies, as the tokens of a file's lines."""
    if hasattr(rows, "itertuples"):
        rows = rows.itertuples(index=False)
    elif hasattr(rows, "iter_rows"):
        rows = rows.iter_rows()
    elif hasattr(rows, "to_pylist"):
        rows = (row.values() for row in rows.to_pylist())
    return (row if is_path(row) else [str(cell) for cell in row] for row in rows)


def _convert(source: str, target: str, folder: PrivateFolder) -> None:
    run_command(Flags("convert"), [source], {"output": target}, folder=folder, more_words=())


def read_model(path: str) -> ModelFile:
    file = ModelFile.read(path)
    if file is None:
        with private_folder() as folder:
            converted = folder.file("model.safetensors")
            _convert(path, converted, folder)
            return read_model(converted)
    if file.format not in _VERSIONS:
        message = f"{path} holds tensors, but is not a model that gradbus trains"
        raise InvalidArgument(message, "unsupported")
    version = str(file.metadata.get("format_version"))
    if version not in map(str, range(1, _VERSIONS[file.format] + 1)):
        message = f"{path} has format version {version}, which this release can't read"
        raise InvalidArgument(message, "unsupported_version")
    return file


def load(path: str | os.PathLike[str]) -> TrainedModel:
    """Reads a model that gradbus has written, or vectors from word2vec, GloVe or fastText."""
    return TrainedModel(read_model(as_path(path)))
