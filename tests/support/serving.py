"""`gradbus serve` on loopback, and clients of it."""

import http.client
import json
import re
import socket
import threading
from contextlib import closing, contextmanager

from harness import PATIENCE, ROOT, Service, run_gradbus, wait_for
from prometheus_client.parser import text_string_to_metric_families

OLD_MODELS = ROOT / "tests/compat/1.0.0/models"


class Server(Service):
    """It runs for the length of a `with`, and must then exit with 0."""

    def __init__(self, folder, model, env=None, **flags):
        super().__init__("gradbus", folder / "serve.log", http="127.0.0.1:0", **flags)
        self.model, self.env, self.headers = model, env or {}, {}

    def command(self):
        program, *flags = super().command()
        return [program, "serve", self.model, *[f.removesuffix("=True") for f in flags]]

    def __enter__(self):
        self.log_path.write_text("")
        self.start()

        def address():
            assert self.process.poll() is None, self.log
            return re.search(r"serving http://127.0.0.1:(\d+)/", self.log)

        self.port = int(wait_for(address, "the server to listen")[1])
        return self

    def __exit__(self, *_):
        assert not self.process or self.stop() == 0, self.log

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE))

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def send(self, path, body=None, headers=None, connection=None):
        """The response, with its `text`. A body that is a dict goes as JSON."""
        with self.connect() as own:
            connection = connection or own
            method = "GET" if body is None else "POST"
            body = json.dumps(body) if isinstance(body, dict) else body
            body = body.encode() if isinstance(body, str) else body
            connection.request(method, path, body, self.headers | (headers or {}))
            response = connection.getresponse()
            response.text = response.read().decode()
            return response

    def text(self, path, body=None):
        response = self.send(path, body)
        assert response.status == 200, response.text
        return response.text

    def ask(self, path, body=None):
        return json.loads(self.text(path, body))

    def refusal(self, status, path, body=None, headers=None):
        response = self.send(path, body, headers)
        assert response.status == status, response.text
        return json.loads(response.text)["error"]["message"]

    def predict(self, rows):
        return self.text("/predict", {"rows": rows})

    def health(self):
        return self.ask("/healthz")

    def metric(self, name, **labels):
        samples = [
            sample.value
            for family in text_string_to_metric_families(self.text("/metrics"))
            for sample in family.samples
            if sample.name == f"gradbus_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(samples)

    @contextmanager
    def under_load(self, path, body):
        """Asks all the while, and fails if a request does. Gives the set of answers."""
        answers, faults, stop = set(), [], threading.Event()

        def ask():
            try:
                with self.connect() as connection:
                    while not stop.wait(0.002):
                        response = self.send(path, body, connection=connection)
                        assert response.status == 200, response.text
                        answers.add(response.text)
            except (AssertionError, OSError) as fault:
                faults.append(fault)

        threads = [threading.Thread(target=ask) for _ in range(2)]
        for thread in threads:
            thread.start()
        try:
            wait_for(lambda: answers or faults, "a first answer")
            yield answers
        finally:
            stop.set()
            for thread in threads:
                thread.join()
        assert not faults


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def predicted(model, rows, *flags):
    """What `predict --json` prints for these rows."""
    return run_gradbus("predict", model, "-", "--json", *flags, input=as_lines(rows)).stdout
