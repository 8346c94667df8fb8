from __future__ import annotations

import time
from typing import Any

import numpy as np

from .._client import Client
from .._command import Outcome, run_command
from .._convert import Array
from .._endpoints import split
from .._errors import InvalidArgument, NotFound
from .._flags import Flags, listed
from .._folder import PrivateFolder, private_folder
from .._wire import Fields
from .data import (
    Handed,
    as_path,
    hand_over_edges,
    hand_over_rows,
    hand_over_text,
    is_column_name,
    is_path,
)
from .layout import Layout, are_integers
from .model import TrainedModel, read_model
from .model_file import VECTORS, ModelFile

# For workers that are just starting.
_WORKER_SECONDS = 5


def train(
    kind: str,
    data: Any,
    labels: Any = None,
    *,
    cluster: Client | None = None,
    verbose: bool = True,
    **flags: Any,
) -> TrainedModel:
    """Trains "word2vec", "line", "mlp", "logistic" or "fm", as `gradbus train` does.

    `data` is a path or URL or a list of them; a pandas, Polars or Arrow table; a NumPy or SciPy
    array with its `labels`; or an iterable of token lists or of edges. The keywords are the
    command's flags, such as `label="rating"`, `dim=16` or `min_count=2`. `valid` takes data too,
    `init_from` a model, and `weight` an array.

    Without `cluster`, it starts and stops one on this machine.
    """
    if not isinstance(kind, str) or not kind.isidentifier():
        raise InvalidArgument(f"the kind of model comes first, such as 'fm', not {kind!r:.60}")
    command = Flags("train", kind)
    command.check(flags)
    flags = {keyword: value for keyword, value in flags.items() if value is not None}
    if cluster is not None:
        _check_cluster(cluster, flags)
    with private_folder(flags.get("work_dir")) as folder:
        earlier = _hand_over_model(folder, flags)
        fresh = Layout(sparse=False, idx=None) if kind == "mlp" else Layout()
        layout = Layout.of(earlier) if earlier else fresh
        layout.width = None  # more training may bring more columns
        if "label" in command:
            handed = _hand_over_rows(folder, data, labels, flags, layout, earlier)
        elif labels is not None:
            raise InvalidArgument(f"{kind} takes no labels")
        elif "source" in command:
            handed = hand_over_edges(folder, data, flags.pop("weight", None))
        else:
            handed = hand_over_text(folder, "data", data)
        command.check_columns({**flags, **handed.keywords}, handed.dtypes)
        is_kept = "output" in flags
        output = as_path(flags["output"]) if is_kept else folder.file("model.safetensors")
        outcome = run_command(
            command,
            handed.paths,
            {**flags, **handed.keywords, "output": output},
            cluster=None if cluster is None else cluster._connection.cluster,
            folder=folder,
            verbose=verbose,
            lets_save=is_kept,
        )
        file = read_model(output)
    types = _types(file, handed, layout, earlier, outcome.result, flags)
    if layout.width:
        types["width"] = layout.width
    if types:
        file = file.with_types(types)
        if is_kept and output.lower().endswith(".safetensors"):
            file.save(output)
    report = {name: value for name, value in outcome.result.items() if is_kept or name != "model"}
    if handed.dtypes:
        report.get("input", {}).pop("file", None)
    return TrainedModel(file, _history(outcome), report)


def _check_cluster(cluster: Client, flags: dict[str, Any]) -> None:
    if not isinstance(cluster, Client):
        raise InvalidArgument(f"cluster must come from connect or local, and not be {cluster!r}")
    for keyword in "merger", "key", "shards", "workers":
        if keyword in flags:
            hint = "; max_workers= limits a job on it" if keyword == "workers" else ""
            raise InvalidArgument(f"{keyword}= can't be used with cluster={hint}")
    deadline = time.monotonic() + (0 if cluster._services else _WORKER_SECONDS)
    while not flags.get("stream") and not cluster.status()["workers"]:
        if time.monotonic() >= deadline:
            raise NotFound(
                "the cluster has no workers to train on; use gradbus.local(workers=1), or start "
                f"gradbus-worker --merger {','.join(split(cluster.endpoint))}"
            )
        time.sleep(0.1)


def _hand_over_model(folder: PrivateFolder, flags: dict[str, Any]) -> ModelFile | None:
    model = flags.get("init_from")
    if isinstance(model, TrainedModel):
        flags["init_from"] = model._file.hand_over(folder.file("init_from.safetensors"))
        return model._file
    if model is None:
        return None
    if not is_path(model):
        raise InvalidArgument(f"init_from= takes a model or a path, not {model!r:.60}")
    flags["init_from"] = as_path(model)
    return ModelFile.read(flags["init_from"], header_only=True)


def _hand_over_rows(
    folder: PrivateFolder,
    data: Any,
    labels: Any,
    flags: dict[str, Any],
    layout: Layout,
    earlier: ModelFile | None,
) -> Handed:
    """The training data and `valid`, whose keywords it replaces."""
    if labels is None and not is_column_name(flags.get("label")):
        labels = flags.pop("label")
    if is_path(labels) and layout.idx is None:
        layout.idx = True
    if isinstance(flags.get("label"), str):
        layout.label = flags["label"]
    layout.ignored += map(str, listed(flags.get("ignore", ())))
    task = flags.get("task", earlier.settings.get("task") if earlier else None)
    weight = flags.pop("weight", None)
    is_column = weight is not None and is_column_name(weight)
    if is_column:
        layout.weight = str(weight)
    handed = hand_over_rows(folder, "data", data, labels, weight, layout, task == "regress")
    if handed.lacks_label and "label" not in flags and task != "autoencode":
        raise InvalidArgument("an array needs its labels, as in train(kind, X, y)")
    if layout.coded_labels and "positive" in flags:
        flags["positive"] = layout.code_of(flags["positive"])
    if "valid" in flags:
        layout.label = layout.label or (str(flags["label"]) if "label" in flags else None)
        # Rows that were given no weights count once each.
        weights = 1.0 if handed.keywords.get("weight") and not is_column else None
        valid = hand_over_rows(
            folder, "valid", flags["valid"], None, weights, layout, task == "regress"
        )
        flags["valid"] = valid.only_path("valid=")
        if "labels" in valid.keywords:
            flags["valid_labels"] = valid.keywords["labels"]
    return handed


def _types(
    file: ModelFile,
    handed: Handed,
    layout: Layout,
    earlier: ModelFile | None,
    result: Fields,
    flags: dict[str, Any],
) -> Fields:
    """What the file must note for labels or names to come back as they went in, if anything."""
    if file.format == VECTORS:
        columns = result.get("input", {}).get("columns", [])
        used = [column["name"] for column in columns if not column["role"].startswith("ignored")]
        used = [str(flags["column"])] if "column" in flags else used
        dtypes = [handed.dtypes[name] for name in used if name in handed.dtypes]
        dtypes = dtypes or list(handed.dtypes.values())
        numbers = "str" not in dtypes if dtypes else earlier and earlier.types.get("integer_names")
        return {"integer_names": True} if numbers and are_integers(TrainedModel(file).names) else {}
    names = file.settings.get("classes")
    if not names:
        return {}
    plain = Layout.of(file)
    layout.label_dtype = handed.dtypes.get(plain.label or "", layout.label_dtype)
    typed, evident = layout.classes(names), plain.classes(names)
    same = typed.dtype == evident.dtype and np.array_equal(typed, evident)
    return {} if same else layout.types()


def _history(outcome: Outcome) -> dict[str, dict[str, Array]]:
    history: dict[str, dict[str, Array]] = {}
    for curve in outcome.of_type("curve"):
        part = history.setdefault("valid" if curve["source"] == "validation" else "train", {})
        merges = part.setdefault("merges", np.array(curve["x"], float))
        values = curve["y"]
        if len(values) != len(merges):  # the merger leaves out what is not finite
            known = dict(zip(curve["x"], values))
            values = [known.get(count, np.nan) for count in merges]
        part[curve["name"]] = np.array(values, float)
    return history
