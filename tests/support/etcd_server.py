"""A real etcd on loopback: plain, with TLS, and with authentication."""

import base64
import json
import os
import shutil
import signal
import ssl
import subprocess
import urllib.request
from pathlib import Path

import pytest
from harness import PATIENCE, ROOT, free_endpoint, wait_for

PROGRAM = shutil.which("etcd", path=f"{ROOT / '.venv/bin'}{os.pathsep}{os.environ['PATH']}")
KEY = "/gradbus/default/merger"


def encoded(text):
    return base64.b64encode(text.encode()).decode()


class Certificates:
    """A new CA in `folder`, which issues certificates for 127.0.0.1."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self._folder.mkdir(parents=True)
        self.ca, self._ca_key = self._make("ca", "/CN=ca")

    def issue(self, name, subject="/O=gradbus"):
        """The files of a certificate and its key."""
        extensions = ["subjectAltName=IP:127.0.0.1", "basicConstraints=CA:FALSE"]
        flags = [word for each in extensions for word in ("-addext", each)]
        return self._make(name, subject, "-CA", self.ca, "-CAkey", self._ca_key, *flags)

    def _make(self, name, subject, *flags):
        files = self._folder / f"{name}.pem", self._folder / f"{name}.key"
        command = [
            "openssl",
            "req",
            "-x509",
            "-nodes",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
        ]
        command += ["-subj", subject, "-out", files[0], "-keyout", files[1], *flags]
        subprocess.run(command, check=True, capture_output=True)
        return files


class Member:
    def __init__(self, folder, name, scheme):
        self.name, self.data, self.log_path = name, folder / name, folder / f"{name}.log"
        self.url = free_endpoint().replace("tcp", scheme)
        self.peer_url = free_endpoint().replace("tcp", "http")
        self.flags, self.process = [], None

    def start(self):
        command = [PROGRAM, f"--name={self.name}", f"--data-dir={self.data}", *self.flags]
        command += [f"--{each}-client-urls={self.url}" for each in ("listen", "advertise")]
        command += [f"--{it}-peer-urls={self.peer_url}" for it in ("listen", "initial-advertise")]
        with self.log_path.open("a") as log:
            environment = {"ETCD_UNSUPPORTED_ARCH": "arm64"}
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self.process = None


class Etcd:
    """`with Etcd(folder) as etcd` starts it, or skips the test if there is no etcd. `merger_flags`
    is what a merger needs in order to use it. With `tls` it demands a client certificate."""

    def __init__(self, folder, members=1, tls=False, flags=()):
        if not PROGRAM:
            pytest.skip("needs etcd, which scripts/test unpacks into .venv")
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        scheme = "https" if tls else "http"
        self.members = [Member(self.folder, f"etcd-{k}", scheme) for k in range(members)]
        self.merger_flags = {"etcd": ",".join(member.url for member in self.members)}
        peers = ",".join(f"{member.name}={member.peer_url}" for member in self.members)
        flags = [f"--initial-cluster={peers}", "--bcrypt-cost=4", "--unsafe-no-fsync", *flags]
        flags += ["--heartbeat-interval=20", "--election-timeout=200"]
        self._context, self._root = None, False
        if tls:
            self.certificates = Certificates(self.folder / "certificates")
            ca, (cert, key) = self.certificates.ca, self.certificates.issue("server")
            flags += [f"--cert-file={cert}", f"--key-file={key}", f"--trusted-ca-file={ca}"]
            flags += ["--client-cert-auth"]
            cert, key = self.certificates.issue("client")
            self.merger_flags |= {"etcd_ca": ca, "etcd_cert": cert, "etcd_key": key}
            self._context = ssl.create_default_context(cafile=ca)
            self._context.load_cert_chain(cert, key)
        for member in self.members:
            member.flags = flags

    def _post(self, path, fields, headers):
        url = next(member.url for member in self.members if member.process)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._context)
        )
        request = urllib.request.Request(f"{url}/v3/{path}", json.dumps(fields).encode(), headers)
        with opener.open(request, timeout=PATIENCE) as reply:
            return json.load(reply)

    def call(self, path, **fields):
        """As root, to the first member that runs."""
        return self._post(path, fields, {"Authorization": self.log_in()} if self._root else {})

    def log_in(self):
        return self._post("auth/authenticate", {"name": "root", "password": "root"}, {})["token"]

    def accepts(self, token):
        try:
            return self._post("kv/range", {"key": encoded(KEY)}, {"Authorization": token})
        except OSError:
            return False

    def text(self, key=KEY):
        found = self.call("kv/range", key=encoded(key)).get("kvs")
        return found and base64.b64decode(found[0]["value"]).decode()

    def get(self, key=KEY):
        """Its value as JSON, or None."""
        return json.loads(self.text(key) or "null")

    def put(self, text, key=KEY):
        self.call("kv/put", key=encoded(key), value=encoded(text))

    def add_user(self, name, password, permission="READWRITE"):
        """One who may use /gradbus/default/. It returns the flags with which to log in."""
        keys = {"key": encoded("/gradbus/default/"), "range_end": encoded("/gradbus/default0")}
        self.call("auth/user/add", name=name, password=password)
        self.call("auth/role/add", name=name)
        self.call("auth/role/grant", name=name, perm={"permType": permission, **keys})
        self.call("auth/user/grant", user=name, role=name)
        (self.folder / f"{name}.password").write_text(f"{password}\n")
        return {"etcd_user": name, "etcd_password_file": self.folder / f"{name}.password"}

    def require_login(self):
        self.add_user("root", "root")
        self.call("auth/enable")
        self._root = True

    def start(self):
        for member in self.members:
            if not member.process:
                member.start()

        def answers():
            ended = [member for member in self.members if member.process.poll() is not None]
            assert not ended, ended[0].log_path.read_text()
            try:
                return self.call("kv/range", key=encoded(KEY))
            except OSError:
                return None

        wait_for(answers, "etcd to answer")
        return self

    def stop(self):
        for member in self.members:
            member.kill()

    def wipe(self):
        """It comes back empty."""
        self.stop()
        for member in self.members:
            shutil.rmtree(member.data)
        self._root = False
        self.start()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_):
        self.stop()
