"""`gradbus serve` answers for a file of any kind as the commands do."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from harness import Cluster, refusal, run_gradbus
from networks import write_idx
from serving import OLD_MODELS, Server, as_lines, predicted

BIG_IDS = [2**53 + 1, 2**53 + 2, 2**64 - 1, 2**70]
ROW = {"user": 1, "shop": "north", "price": 2.5, "about": {"tags": ["a"]}, "v": [0.5, 1]}


def visits(count):
    draw = random.Random(1)
    for _ in range(count):
        user, film = draw.randrange(12), draw.randrange(9)
        yield {
            "user": [*BIG_IDS, *range(8)][user],
            "film": f"film {film}",
            "shop": draw.choice(["north", "süd", 'a "b"']),
            "price": round(draw.uniform(1, 9), 2),
            "about": {"tags": draw.sample("abcd", 2)},
            "v": [draw.random(), draw.random()],
            "bought": "yes" if (user + film // 4) % 2 else "no",
        }


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    with Cluster(folder, shards=1, workers=1).start() as cluster:

        def train(kind, data, *flags):
            model = folder / f"{len(list(folder.iterdir()))}.safetensors"
            cluster.cli("train", kind, data, "--epochs=3", "--lr=0.1", *flags, "-o", model)
            return model

        yield train


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "visits.jsonl"
    path.write_text(as_lines(visits(150)))
    return path


@pytest.fixture(scope="module")
def fm(train, table, tmp_path_factory):
    flags = ["--label=bought", "--categorical=user", "--remember=user,film"]
    with Server(tmp_path_factory.mktemp("fm"), train("fm", table, *flags)) as server:
        yield server


@pytest.mark.parametrize("kind", ["logistic", "fm", "mlp"])
def test_a_file_of_the_first_release_gives_the_numbers_of_its_csv(tmp_path, kind):
    model, path = OLD_MODELS / f"{kind}.safetensors", OLD_MODELS / "rows.csv"
    cells = [line.split(",") for line in path.read_text().splitlines()[1:]]
    rows = [{"price": float(p) if p else None, "colour": colour} for p, colour, _ in cells]
    wanted = run_gradbus("predict", model, path, "--json").stdout
    with Server(tmp_path, model) as server:
        assert server.predict(rows) == wanted
        assert server.health()["kind"] == kind


@pytest.mark.parametrize(
    ("kind", "training", "scoring"),
    [
        ("logistic", ["--label=bought"], {"positive": "no"}),
        ("fm", ["--label=price"], {}),
        ("mlp", ["--label=shop", "--hidden=37,21"], {}),
        ("mlp", ["--label=price", "--hidden=5"], {}),
        ("mlp", ["--task=autoencode", "--hidden=3"], {"reconstruct": True}),
    ],
)
def test_a_row_has_the_numbers_of_predict_whatever_comes_with_it(
    tmp_path, train, table, kind, training, scoring
):
    model, rows = train(kind, table, "--categorical=user", *training), list(visits(1100))
    flags = [f"--{name}={value}".removesuffix("=True") for name, value in scoring.items()]
    wanted = predicted(model, rows, *flags)
    with Server(tmp_path, model, **scoring) as server:
        assert server.predict(rows) == wanted
        for first, end in [(0, 1), (5, 7), (131, 200), (9, 9)]:
            part = json.loads(server.predict(rows[first:end]))["predictions"]
            assert part == json.loads(wanted)["predictions"][first:end]


def test_values_mean_the_same_however_they_are_written(fm):
    def same(*changes):
        return len({fm.predict([ROW | change]) for change in changes}) == 1

    assert same({"user": 3}, {"user": "3"}, {"user": 3.0}, {"user": " 3"})
    assert same({"price": 4}, {"price": "4.0"}, {"price": 0.4e1})
    assert same({"price": None}, {"price": ""}, {"price": float("nan")}, {"price": "NA"})
    assert same({}, {"bought": "maybe", "request": {"id": [7]}})
    assert same({"v": [2, 3]}, {"v": None, "v[0]": 2, "v[1]": 3})
    assert same({"shop": "süd"}, {"shop": "su\u0308d"}, {"shop": None, "SHOP": "süd"})
    assert len({fm.predict([ROW | {"user": user}]) for user in BIG_IDS}) == len(BIG_IDS)
    assert all(same({"user": user}, {"user": str(user)}) for user in BIG_IDS)
    assert fm.predict([{}]) == fm.predict([{"user": None}]) == fm.predict([{"user": None, "x": 1}])
    for text in [
        json.dumps({"rows": [ROW, {"shop": "süd"}]}, indent=2, ensure_ascii=False),
        "\ufeff" + json.dumps({"rows": [ROW, {"shop": "süd"}]}, separators=",:") + "\r\n",
    ]:
        assert fm.text("/predict", text) == predicted(fm.model, [ROW, {"shop": "süd"}])


def test_flat_rows_are_read_as_the_json_library_reads_them(fm):
    """A space before the colon sends a row to the library."""
    draw = random.Random(2)
    pieces = ["0", "1", "-", ".", "e", "E", "+", "5", "9" * 19, '"', "true", "null", " ", "\t", "x"]
    accepted = 0
    with fm.connect() as connection:
        for _ in range(600):
            value = "".join(draw.choices(pieces, k=draw.randint(1, 4)))
            key = draw.choice(["price", "user"])
            flat, other = (
                fm.send("/predict", f'{{"rows":[{{"{key}"{gap}:{value}}}]}}', {}, connection)
                for gap in ("", " ")
            )
            assert (flat.status, flat.text) == (other.status, other.text), value
            accepted += flat.status == 200
    assert 50 < accepted < 550


def test_a_key_that_may_be_misspelled_is_pointed_out(fm):
    assert (
        "'prise'"
        in fm.send("/predict", {"rows": [{"user": 1, "prise": 2}]}).headers["Gradbus-Note"]
    )
    assert "Gradbus-Note" not in fm.send("/predict", {"rows": [next(visits(1)) | {"x": 1}]}).headers


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"rows": [ROW, {"price": "cheap"}]}, "row 2, column 4 (price): 'cheap' is not a number"),
        ({"rows": [{"price": 1e39}]}, "(price): '1e+39' is too large"),
        ({"rows": [{"price": [1, 2]}]}, "row 1, column 4 (price): a list is not a number"),
        ({"rows": [{"price": {"usd": 2}}]}, "row 1, column 4 (price): it takes a value"),
        ({"rows": [{}, {}, {"v": [1.5]}]}, "row 3: 'v' holds vectors of 2 numbers"),
        ({"rows": [{"name": "x"}]}, "the key 'name', but none of the model's columns"),
        ({"rows": [{}, [1, 2]]}, "row 2: a row must be a JSON object"),
        ({"rows": [{f"k{n}": 1 for n in range(3000)}]}, "too many keys"),
        ('{"rows": [{"user": 1, "user": 2}]}', "row 1: the key 'user' occurs twice"),
        ('{"rows": [{"user": 01}]}', "row 1: this is not valid JSON"),
        ('{"rows": [{"user": "a', "row 1: the JSON ends inside this row"),
        ('{"rows": [{}]} x', "but it has 'x'"),
        (b'{"rows": [{"shop": "s\xfcd"}]}', "row 1: the text is not UTF-8"),
        ({"instances": []}, 'must be JSON of the form {"rows": [{"COLUMN": VALUE}]}'),
        ("", "ends too soon"),
    ],
    ids=range(15),
)
def test_a_fault_is_named_and_leaves_no_trace(fm, body, message):
    before = fm.predict([ROW])
    assert message in fm.refusal(400, "/predict", body)
    assert fm.predict([ROW]) == before


def test_sparse_features_have_the_keys_of_their_files(tmp_path, train):
    lines = [
        f"{k % 2} | {k % 4}:0.5 c:r{k % 3} |user u{k % 6} age:{k} |v :2 :{k}\n" for k in range(24)
    ]
    rows = [
        {str(k % 4): 0.5, "c": f"r{k % 3}", "user": {f"u{k % 6}": True, "age": k}, "v": [2, k]}
        for k in range(24)
    ]
    (data := tmp_path / "rows.vw").write_text("".join(lines))
    model = train("fm", data)
    with Server(tmp_path, model) as server:
        assert server.predict(rows) == run_gradbus("predict", model, data, "--json").stdout
        assert server.predict([{"user": ["u1"]}]) == server.predict([{"user": {"u1": 1}}])
        assert "row 2: the feature 'b' is nested" in server.refusal(
            400, "/predict", {"rows": [{}, {"a": {"b": {}}}]}
        )
    data.write_text(f"1 {2**64 - 1}:1\n0 7:1\n" * 20)
    model = train("logistic", data)
    with Server(tmp_path, model) as server:
        rows = [{str(2**64 - 1): 1}, {"7": 1}] * 20
        assert server.predict(rows) == run_gradbus("predict", model, data, "--json").stdout


def test_a_network_of_images_takes_their_values_as_a_list(tmp_path, train):
    pixels = np.random.default_rng(1).integers(256, size=(40, 3, 3))
    images, labels = (
        write_idx(tmp_path / "x", pixels),
        write_idx(tmp_path / "y", pixels[:, 0, 0] // 90),
    )
    model = train("mlp", images, f"--labels={labels}")
    with Server(tmp_path, model) as server:
        rows = [{"values": image.tolist()} for image in pixels]
        assert server.predict(rows) == run_gradbus("predict", model, images, "--json").stdout
        assert "vectors of 9 numbers" in server.refusal(
            400, "/predict", {"rows": [{"values": [1]}]}
        )


def test_recommendations_are_those_of_the_command(fm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    users = [{"user": 1}, {"user": 2**64 - 1}]
    requests = [
        {"column": "film", "rows": users},
        {"column": "film", "rows": users, "top": 3, "include_seen": True},
        {"column": "film", "rows": [{"user": 1, "price": 3.5}], "include_seen": True},
        {"column": "user", "rows": [{"film": "film 2"}]},
        {"column": "film", "rows": [{"shop": "north"}], "include_seen": True},
        {"column": "film", "rows": users, "candidates": [{"film": "new"}, {"film": "film 1"}]},
        {"column": "film", "rows": users, "seen": [{"user": 1, "film": "film 3"}]},
    ]
    wanted = []
    for request in requests:
        flags = [f"--top={request.get('top', 10)}"] + ["--include-seen"] * (
            "include_seen" in request
        )
        for field, flag in [("rows", "queries"), ("candidates", "candidates"), ("seen", "seen")]:
            if field in request:
                Path(field).write_text(as_lines(request[field]))
                flags.append(f"--{flag}={field}")
        wanted.append(
            run_gradbus("recommend", fm.model, request["column"], "--json", *flags).stdout
        )
    for order in (slice(None), slice(None, None, -1)):  # the second meets what the first has kept
        assert [fm.text("/recommend", request) for request in requests[order]] == wanted[order]
    assert fm.ask("/recommend", {"column": "film", "rows": []}) == {"recommendations": []}
    stranger = fm.send("/recommend", {"column": "film", "rows": [{"user": "ü\r\nX: 1"}]})
    assert "does not know the user" in stranger.headers["Gradbus-Note"]
    for change, message in [
        ({"column": "films"}, "'films' is not among"),
        ({"column": "shop"}, "does not remember"),
        ({"topp": 3}, "'topp'"),
        ({"top": 0}, "top"),
        ({"rows": [{"user": 1}, {"price": "x"}]}, "rows, row 2, column 2 (price)"),
    ]:
        assert message in fm.refusal(400, "/recommend", requests[0] | change)


@pytest.mark.parametrize("name", ["word2vec.safetensors", "line.safetensors", "many.txt"])
def test_neighbours_are_those_of_the_command(tmp_path, name):
    model = OLD_MODELS / name
    if name == "many.txt":  # close together, and with some of every length
        vectors = 1 + np.random.default_rng(1).normal(0, 1e-3, (500, 19))
        vectors *= 10.0 ** np.random.default_rng(2).integers(-30, 30, (500, 1))
        vectors[7] = 0
        lines = [f"wört{k} {' '.join(map(str, row))}\n" for k, row in enumerate(vectors)]
        (model := tmp_path / name).write_text("".join(lines))
    with Server(tmp_path, model) as server:
        for word, top in [("wört1", 10), ("wört2", 3), ("wo\u0308rt3", 600)]:
            wanted = run_gradbus("similar", model, word, f"--top={top}", "--json").stdout
            assert server.text("/similar", {"word": word, "top": top}) == wanted
        assert "close spellings: 'wört" in server.refusal(404, "/similar", {"word": "wort1"})
        assert "/similar" in server.refusal(404, "/predict", {"rows": []})


def test_what_cannot_be_served_is_refused_at_the_start(tmp_path):
    (cut := tmp_path / "m.safetensors").write_bytes(
        (OLD_MODELS / "fm.safetensors").read_bytes()[:-9]
    )
    assert "m.safetensors" in refusal("serve", cut)
    assert "give --merger" in refusal("serve", "absent")
    assert "not a regular file" in refusal("serve", tmp_path)
    assert "'maybe'" in refusal("serve", OLD_MODELS / "fm.safetensors", "--positive=maybe")


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["fm", "mlp", "line"])
def test_the_description_is_valid_and_fits_the_answers(tmp_path, fm, kind):
    from jsonschema import Draft202012Validator
    from openapi_spec_validator import validate

    token = "t" * 16
    with Server(tmp_path, OLD_MODELS / f"{kind}.safetensors", {"GRADBUS_TOKEN": token}) as old:
        old.headers["Authorization"] = f"Bearer {token}"
        for server in (old, fm):
            description = server.ask("/openapi.json")
            validate(description)
            schemas = description["components"]["schemas"]

            def check(name, value, description=description):
                schema = description | {"$ref": f"#/components/schemas/{name}"}
                Draft202012Validator(schema).validate(value)

            check("Health", server.health())
            check("Error", json.loads(server.send("/absent").text))
            for path in {"/predict", "/recommend", "/similar"} & set(description["paths"]):
                if path == "/similar":
                    body = {"word": schemas["SimilarRequest"]["properties"]["word"]["examples"][0]}
                elif path == "/recommend":
                    body = schemas["RecommendRequest"]["examples"][0]
                else:
                    body = {"rows": schemas["Row"]["examples"]}
                check(f"{path[1:].title()}Request", body)
                check(f"{path[1:].title()}Answer", server.ask(path, body))


def test_the_description_has_the_models_columns_and_routes(fm):
    description = fm.ask("/openapi.json")
    assert "/recommend" in description["paths"] and "/similar" not in description["paths"]
    columns = description["components"]["schemas"]["Row"]["properties"]
    assert list(columns) == ["user", "film", "shop", "price", "about.tags", "v"]
    assert columns["v"]["minItems"] == 2
