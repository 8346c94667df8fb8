"""The server's access rules, limits and stop, and how it follows a file."""

import http.client
import json
import os
import shutil
import signal
from contextlib import ExitStack, suppress

import pytest
from harness import refusal, wait_for
from serving import OLD_MODELS, Server, predicted

ROWS = [{"price": 3, "colour": "blue"}]
BODY = json.dumps({"rows": ROWS}).encode()
FM, MLP, LOGISTIC = (OLD_MODELS / f"{kind}.safetensors" for kind in ("fm", "mlp", "logistic"))
TOKEN, OTHER_TOKEN = "0123456789abcdef-first", "0123456789abcdef-second"


def head(length):
    return f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n".encode()


def response_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.read().decode()


def test_without_a_token_only_this_machines_own_requests_are_answered(tmp_path):
    assert "--token-file" in refusal("serve", FM, "--http=0.0.0.0:0", code=2)
    assert "--token-file" in refusal(
        "serve", FM, "--http=*:0", code=2, env={"GRADBUS_INSECURE": "1"}
    )
    with Server(tmp_path, FM) as server:
        foreign = {"Host": "shop.example"}
        for path, body in [("/predict", BODY), ("/metrics", None), ("/openapi.json", None)]:
            assert "localhost" in server.refusal(403, path, body, foreign)
        assert json.loads(server.send("/healthz", None, foreign).text) == {"status": "ok"}
        for origin in ("https://shop.example", "null", "http://127.0.0.1:1"):
            assert "other sites" in server.refusal(403, "/predict", BODY, {"Origin": origin})
        own = {"Origin": f"http://127.0.0.1:{server.port}"}
        assert server.send("/predict", BODY, own).status == 200
        assert server.send("/predict").headers["Allow"] == "POST"
        assert server.send("/metrics", b"").status == 405
        assert "/openapi.json" in server.refusal(404, "/")


def test_a_token_is_needed_for_all_but_the_health_checks(tmp_path):
    (path := tmp_path / "tokens").write_text(f"\ufeff{TOKEN} \r\n\r\n{OTHER_TOKEN}")
    with Server(tmp_path, FM, token_file=path) as server:
        for wrong in ("", TOKEN, "Bearer ", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}{'x' * 600}"):
            response = server.send("/predict", BODY, {"Authorization": wrong})
            assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer")
        server.refusal(401, "/metrics")
        assert server.ask("/readyz") == {"status": "ok"}
        for token in (TOKEN, OTHER_TOKEN):
            server.headers = {"Authorization": f"bearer {token}", "Host": "shop.example"}
            assert server.predict(ROWS) == predicted(FM, ROWS)
        assert server.metric("requests_total", op="predict", code="permission_denied") == 5
        assert server.metric("requests_total", op="predict", code="ok") == 2
        assert TOKEN[:10] not in server.log + server.text("/metrics") + server.text("/healthz")


@pytest.mark.parametrize(
    ("text", "message"),
    [(b"\n", "no token"), (b"hunter2", "16 to"), (f"a {TOKEN}".encode(), "line 1: a token must")],
)
def test_a_poor_token_is_refused_and_not_shown(tmp_path, text, message):
    (path := tmp_path / "token").write_bytes(text)
    for said in (
        refusal("serve", FM, "--token-file", path),
        refusal("serve", FM, env={"GRADBUS_TOKEN": text.decode()}),
    ):
        assert message in said and "hunter2" not in said and TOKEN not in said
    assert TOKEN not in refusal("serve", FM, "--token-file", TOKEN)


def test_bodies_and_rows_have_limits(tmp_path):
    with Server(tmp_path, FM, max_body=1000, max_rows=3) as server:
        assert server.predict(ROWS * 3)
        assert "limit of 3 rows" in server.refusal(413, "/predict", {"rows": ROWS * 4})
        assert server.text("/predict", BODY.ljust(1000))
        for body in (BODY.ljust(1001), BODY.ljust(4 << 20), iter([BODY, b" " * 1000])):
            assert "limit of 1000 bytes" in server.refusal(413, "/predict", body)
        assert server.text("/predict", iter([BODY[:9], BODY[9:]])) == server.predict(ROWS)
        with server.socket() as early:
            early.sendall(head(10**12))
            assert response_on(early)[0] == 413


def test_one_row_has_a_limit(tmp_path):
    with Server(tmp_path, FM) as server:
        assert server.predict([{"colour": ["blue"] * 100_000}]) == server.predict(
            [{"colour": "blue"}]
        )
        for colour in (["blue"] * 200_000, "b" * 2**20):
            assert "row 1: it is over" in server.refusal(
                413, "/predict", {"rows": [{"colour": colour}]}
            )


def test_a_connection_over_the_limit_is_told_so(tmp_path):
    with Server(tmp_path, FM, max_connections=2) as server:
        with server.connect() as first, server.connect() as second:
            for connection in (first, second):
                assert server.send("/predict", BODY, connection=connection).status == 200
            assert "limit of 2 connections" in server.refusal(503, "/predict", BODY)
            assert server.health()["status"] == "ok"
        wait_for(lambda: server.send("/predict", BODY).status == 200, "a free connection")


def test_slow_clients_hold_up_nobody_and_are_cut_off(tmp_path):
    with Server(tmp_path, FM, threads=1, request_timeout=1) as server, ExitStack() as stack:
        silent, dripping, stalled = (stack.enter_context(server.socket()) for _ in range(3))
        stalled.sendall(head(len(BODY)) + BODY[:5])
        dripping.sendall(head(10**6))
        assert server.predict(ROWS)

        def is_cut_off():
            with suppress(ConnectionError):
                return not dripping.send(b" ")
            return True

        wait_for(is_cut_off, "the dripping client to be cut off")
        assert silent.recv(1) == stalled.recv(1) == b""
        assert server.metric("slow_connections_total") == 2


def test_a_stop_first_answers_the_requests_under_way(tmp_path):
    with Server(tmp_path, FM) as server, server.socket() as busy, server.connect() as idle:
        wanted = server.send("/predict", BODY, connection=idle).text
        busy.sendall(head(len(BODY)).replace(b"\r\n\r\n", b"\r\nExpect: 100-continue\r\n\r\n"))
        assert b"100 Continue" in busy.recv(100)
        server.process.send_signal(signal.SIGTERM)

        def refuses():
            with suppress(ConnectionError), server.socket():
                return False
            return True

        wait_for(refuses, "the port to close")
        assert server.send("/readyz", connection=idle).status == 503
        busy.sendall(BODY)
        assert response_on(busy) == (200, wanted)
        assert server.wait() == 0


def rename(source, path):
    os.replace(shutil.copy(source, path.with_name("next")), path)


def relink(source, path):
    path.with_name("next").symlink_to(source)
    os.replace(path.with_name("next"), path)


def overwrite(source, path):
    path.write_bytes(source.read_bytes())


def test_a_file_is_followed_however_it_is_replaced_with_no_failed_request(tmp_path):
    path = shutil.copy(FM, tmp_path / "m.safetensors")
    wanted = {model: predicted(model, ROWS) for model in (FM, MLP, LOGISTIC)}
    with Server(tmp_path, path) as server, server.under_load("/predict", BODY) as answers:
        for replace, model in [(overwrite, MLP), (rename, FM), (relink, LOGISTIC), (relink, MLP)]:
            replace(model, path)
            wait_for(lambda m=model: server.predict(ROWS) == wanted[m], f"{replace.__name__}")
        assert server.health() == {
            "status": "ok",
            "model": str(path),
            "kind": "mlp",
            "source": "file",
            "loads": 5,
            "stale_seconds": 0,
        }
    assert answers <= set(wanted.values())


def test_a_bad_replacement_is_refused_and_the_old_model_stays(tmp_path):
    path = shutil.copy(FM, tmp_path / "m.safetensors")
    whole = MLP.read_bytes()
    query = {"column": "colour", "rows": [{"price": 2}], "candidates": [{"colour": "red"}]}
    with Server(tmp_path, path) as server:

        def await_problem(text):
            wait_for(lambda: text in server.health().get("problem", ""), text)

        with server.under_load("/predict", BODY) as answers:
            for contents, problem in [
                (whole[:-4], "truncated"),
                ((OLD_MODELS / "line.safetensors").read_bytes(), "has no /predict"),
                (whole[:-4] + b"\xff" * 4, "finite"),
            ]:
                path.write_bytes(contents)
                await_problem(problem)
                assert problem in server.log
            with path.open("wb", buffering=0) as writer:
                writer.write(whole[:-8] + bytes(8))
                await_problem("open for writing")
                assert server.ask("/recommend", query)
                path.unlink()
            await_problem("No such file")
        assert answers == {predicted(FM, ROWS)}
        assert server.metric("model_refusals_total") == 3
        assert server.metric("model_stale_seconds") > 0.3
        assert server.ask("/readyz")["status"] == "ok"
        rename(MLP, path)
        wait_for(lambda: server.predict(ROWS) == predicted(MLP, ROWS), "a good file")
        assert server.metric("model_problem") == server.metric("model_stale_seconds") == 0
