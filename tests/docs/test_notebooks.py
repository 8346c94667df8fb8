"""The notebooks of examples/ run in a real kernel, and show what their text says."""

import ast
import json

import pytest
from harness import ROOT

NOTEBOOKS = sorted((ROOT / "examples").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_without_outputs(path):
    cells = json.loads(path.read_text())["cells"]
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.fixture
def results_of(tmp_path, monkeypatch):
    """What each of a notebook's cells displays, by MIME type."""
    import nbclient
    import nbformat

    monkeypatch.setenv("PYTHONPATH", str(ROOT / "python"))
    for name in "IPYTHONDIR", "JUPYTER_RUNTIME_DIR":
        monkeypatch.setenv(name, str(tmp_path))

    def run(name):
        notebook = nbformat.read(ROOT / "examples" / name, as_version=4)
        nbformat.validate(notebook)
        nbclient.execute(notebook, cwd=tmp_path, startup_timeout=300)
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        values = [output.data for output in outputs if output.output_type == "execute_result"]
        return values, [output.data for output in outputs if output.output_type == "display_data"]

    return run


@pytest.mark.heavy
def test_the_word_vectors_find_their_groups_and_are_plotted(results_of):
    values, displays = results_of("word_vectors.ipynb")
    neighbours = ast.literal_eval(values[0]["text/plain"])
    assert {word for word, _ in neighbours} == {"dog", "horse", "sheep", "goat", "rabbit"}
    assert any("image/png" in display for display in displays)


@pytest.mark.heavy
def test_the_recommender_beats_the_films_means(results_of):
    values, _ = results_of("movie_ratings.ipynb")
    errors, best = (ast.literal_eval(values[place]["text/plain"]) for place in (1, -1))
    assert errors["the model"] < 0.6 * errors["each film's mean"]
    assert len(best) == 5 and all(isinstance(film, int) and stars > 3.5 for film, stars in best)
