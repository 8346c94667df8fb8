"""The record of the merger's copies in a real etcd, apart from any merger."""

import json
import os
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from etcd_server import Certificates, Etcd
from harness import BUILD, PATIENCE, free_endpoint, wait_for

PASSWORD = 'sé"cret\\ x'


def record(version, token=1, endpoint="tcp://127.0.0.1:7700"):
    copy = {"copy": 2**64 - 1, "machine": 0, "endpoint": endpoint}
    fields = dict(version=version, group=1, epoch=1, token=token, floor=0, in_sync=[copy])
    return fields | {"format_version": 1}


def command(flags):
    words = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items() if value]
    return [BUILD / "tests/support/ask_etcd", *words]


class Authority:
    def __init__(self, flags, env):
        pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
        self._process = subprocess.Popen(command(flags), text=True, env=os.environ | env, **pipes)

    def ask(self, **question):
        print(json.dumps(question), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def swap(self, expected, **fields):
        return self.ask(expected=expected, proposed=record(expected + 1, **fields))["record"]

    def close(self):
        with self._process:
            try:
                self._process.stdin.close()
                assert self._process.wait(PATIENCE) == 0
            finally:
                self._process.kill()


@pytest.fixture
def authority():
    with ExitStack() as stack:
        yield lambda flags, **env: stack.enter_context(closing(Authority(flags, env)))


@pytest.fixture
def etcd(tmp_path):
    with Etcd(tmp_path) as started:
        yield started


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("etcd"), tls=True) as started:
        started.merger_flags |= started.add_user("merger", PASSWORD)
        started.require_login()
        yield started


def test_a_record_changes_only_from_the_version_expected(etcd, authority):
    one = authority(etcd.merger_flags, http_proxy=free_endpoint().replace("tcp", "http"))
    assert one.ask() == {}
    assert one.ask(expected=3, proposed=record(4)) == {}
    first = record(1, endpoint='ipc:///é"')
    assert one.swap(0, endpoint='ipc:///é"') == first == etcd.get()
    assert one.swap(0, token=2) == one.swap(2) == first
    etcd.put(json.dumps(first, indent=2))
    assert one.swap(1) == record(2) == etcd.get()

    other = authority(etcd.merger_flags | {"cluster_name": "other"})
    assert other.swap(0, token=3) == record(1, 3) == etcd.get("/gradbus/other/merger")
    etcd.wipe()
    assert one.ask(expected=2, proposed=record(3)) == {}


def test_each_version_has_one_winner(etcd, authority):
    def race(token):
        own, won, version = authority(etcd.merger_flags), [], 0
        while version < 40:
            found = own.swap(version, token=token)
            won += [found["version"]] * (found == record(version + 1, token))
            version = found["version"]
        return won

    with ThreadPoolExecutor() as pool:
        won = [version for each in pool.map(race, [1, 2, 3]) for version in each]
    assert sorted(won) == list(range(1, 41))


def test_members_may_hang_or_be_down(tmp_path, authority):
    with Etcd(tmp_path, members=3) as etcd:
        dead = free_endpoint().replace("tcp", "http")
        one = authority({"etcd": f"{dead}/, {etcd.merger_flags['etcd']}"})
        assert one.swap(0) == record(1)
        first, second, _ = etcd.members
        first.pause()
        assert one.swap(1) == record(2)
        second.kill()
        assert "etcd at http://127.0.0.1" in one.ask(impatient=True)["obstacle"]
        first.resume()
        assert one.swap(2) == record(3)


def test_nothing_ends_a_service_that_etcd_has_answered(etcd, authority):
    login = etcd.add_user("merger", PASSWORD)
    one = authority(etcd.merger_flags | login)
    assert one.swap(0) == record(1)
    etcd.require_login()
    assert one.swap(1) == record(2)
    etcd.stop()
    assert "obstacle" in one.ask(impatient=True)
    etcd.start()  # it has forgotten its tokens
    assert one.swap(2) == record(3)

    etcd.call("auth/user/changepw", name="merger", password="new")
    assert "authentication failed" in one.ask(impatient=True)["obstacle"]
    login["etcd_password_file"].write_bytes(b"\xef\xbb\xbfnew\r\n")
    assert one.swap(3) == record(4)
    etcd.put("a note")
    assert "not a record" in one.ask(impatient=True)["obstacle"]


@pytest.mark.heavy
def test_a_token_that_expires_is_replaced(tmp_path, authority):
    (tmp_path / "secret").write_text("of the tokens")
    tokens = f"--auth-token=jwt,priv-key={tmp_path / 'secret'},sign-method=HS256,ttl=2s"
    with Etcd(tmp_path, flags=[tokens]) as etcd:
        flags = etcd.merger_flags | etcd.add_user("merger", PASSWORD)
        etcd.require_login()
        one = authority(flags)
        assert one.swap(0) == record(1)
        later = etcd.log_in()
        wait_for(lambda: not etcd.accepts(later), "the tokens to expire")
        assert one.ask(impatient=True) == {"record": record(1)}


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (200, b"{}", "not one of etcd's"),
        (200, b" " * 2**21, "over the limit"),
        (404, b"", "has no /v3/"),
        (307, b"", "HTTP 307"),
    ],
    ids=["empty", "endless", "absent", "redirect"],
)
def test_another_server_is_not_taken_for_etcd(authority, status, body, expected):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            self.send_header("Location", self.path)
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        answer = authority({"etcd": f"http://127.0.0.1:{server.server_port}"}).ask()
    assert expected in answer["error"]["message"]


def test_tls_and_a_password_from_the_environment(secured, authority):
    flags = secured.merger_flags | {"etcd_password_file": None}
    assert authority(flags, GRADBUS_ETCD_PASSWORD=PASSWORD).swap(0) == secured.get()


def test_wrong_settings_are_refused_at_the_start(secured, authority, tmp_path):
    stranger = Certificates(tmp_path / "other")
    (tmp_path / "wrong").write_text("wrong-password")
    (tmp_path / "padded").write_text(f"{PASSWORD} \n \n")

    def pair(files):
        return dict(zip(["etcd_cert", "etcd_key"], files, strict=True))

    url = secured.merger_flags["etcd"]
    for flags, expected in [
        ({"etcd_ca": stranger.ca}, "certificate can't be trusted"),
        ({"etcd_ca": None}, "certificate can't be trusted"),
        ({"etcd": url.replace("127.0.0.1", "localhost")}, "certificate can't be trusted"),
        ({"etcd_ca": tmp_path / "wrong"}, "--etcd-ca must have certificates"),
        (pair([None, None]), "wants a client certificate"),
        (pair(stranger.issue("client")), "wants a client certificate"),
        ({"etcd_key": stranger.issue("client")[1]}, "must be a pair"),
        (pair(secured.certificates.issue("named", "/CN=merger")), "certificate without one"),
        ({"etcd_password_file": tmp_path / "wrong"}, "logging in as merger: .*invalid user ID"),
        ({"etcd_password_file": tmp_path / "padded"}, "a password that ends in a space"),
        ({"etcd_user": None, "etcd_password_file": None}, "give --etcd-user"),
        ({"cluster_name": "other"}, "/gradbus/other/merger: .*permission denied"),
        (secured.add_user("reader", "x", "READ"), "must read and write"),
    ]:
        message = authority(secured.merger_flags | flags).ask()["error"]["message"]
        assert re.search(expected, message), message
        assert "wrong-password" not in message


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"etcd": "localhost:2379"}, "'localhost:2379' is not a URL"),
        ({"etcd": "http://127.0.0.1:1,ftp://127.0.0.1:2"}, "'ftp://127.0.0.1:2' is not a URL"),
        ({"etcd": "http://"}, "is not a URL"),
        ({"etcd": "http://127.0.0.1:1/v3"}, "is not a URL"),
        ({"etcd": " , "}, "takes 1 to 16 URLs"),
        ({"etcd": "http://me:secret@127.0.0.1:1"}, "no password in a URL"),
        ({"etcd_user": "me:secret"}, "takes only a name"),
        ({"etcd_user": "me"}, "needs --etcd-password-file or GRADBUS_ETCD_PASSWORD"),
        ({"etcd_user": "me", "etcd_password_file": os.devnull}, "one line of UTF-8"),
        ({"etcd_user": "me", "etcd_password_file": "/"}, "can't read /: Is a directory"),
        ({"etcd_user": "me", "etcd": "http://etcd.invalid:2379"}, "unencrypted"),
        ({"etcd_ca": "/nowhere"}, "can't read /nowhere"),
        ({"etcd_ca": os.devnull, "etcd": "http://127.0.0.1:1"}, "has no TLS"),
        ({"etcd_key": os.devnull}, "needs --etcd-cert"),
        ({"cluster_name": "a/b"}, "has no '/'"),
    ],
)
def test_bad_flags(flags, expected):
    words = command({"etcd": "https://127.0.0.1:1"} | flags)
    done = subprocess.run(words, input="", capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert expected in done.stderr
    assert "secret" not in done.stderr
