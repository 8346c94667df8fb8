"""The ways to install gradbus with pip."""

import os
import re
import subprocess
import sys
import sysconfig
import tarfile

import pyarrow as pa
import pytest
from clean_system import clean_container
from containers import run
from doc_examples import program_in, promised_by
from harness import BUILD, ROOT, SANITIZED, run_gradbus
from parquet_files import write_clicks
from texts import write_topics
from web import write_certificate

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.timeout(1200),
    pytest.mark.skipif(SANITIZED, reason="needs the plain build"),
]

PIP = [sys.executable, "-m", "pip"]
PROGRAMS = {"gradbus", "gradbus-merger", "gradbus-shard", "gradbus-worker"}
EXAMPLE = program_in("README.md")

# Prints the exit code of a training run that reads from a server of its own.
OVER_HTTPS = """
import http.server, ssl, subprocess, threading
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("site.pem")
server.socket = context.wrap_socket(server.socket, server_side=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
url = f"https://127.0.0.1:{server.server_port}/clicks.csv.zst"
command = ["gradbus", "train", "logistic", url, "-o", "fetched.safetensors"]
done = subprocess.run(command, capture_output=True, text=True)
print(done.returncode, done.stderr)
"""


class Environment:
    """A virtual environment that borrows gradbus's dependencies, and is never activated."""

    def __init__(self, folder):
        self.folder, self.python = folder, folder / "bin/python"
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        (self.packages,) = folder.glob("lib/*/site-packages")
        (self.packages / "borrowed.pth").write_text(sysconfig.get_path("platlib"))

    def install(self, *source, **variables):
        options = ["--no-deps", "--no-compile", "--no-cache-dir", "--force-reinstall"]
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        run(*PIP, "--python", self.python, "install", *options, *source, env=env | variables)

    def commands(self):
        return {path.name for path in self.folder.glob("bin/gradbus*")}

    def run(self, code):
        options = {"cwd": self.folder, "env": {"PATH": "/nowhere"}, "text": True}
        return subprocess.run([self.python, "-c", code], capture_output=True, **options)

    def assert_runs_the_example(self):
        done = self.run(EXAMPLE)
        assert done.stdout.splitlines() == promised_by(EXAMPLE), done.stderr
        assert self.commands() == PROGRAMS


@pytest.fixture
def venv(tmp_path):
    return Environment(tmp_path / "venv")


def test_pip_builds_the_programs_from_git(venv):
    venv.install(f"git+{ROOT.as_uri()}", CFLAGS="-O0")  # which compiles fastest
    venv.assert_runs_the_example()
    assert (venv.packages / "gradbus/py.typed").exists()


def test_an_editable_install_has_the_programs(venv):
    venv.install("--editable", ROOT, GRADBUS_WHEEL_BUILD=str(BUILD))
    assert str(ROOT / "python") in venv.run("import gradbus; print(gradbus.__file__)").stdout
    venv.assert_runs_the_example()


def test_without_the_tools_the_sdist_installs_the_client_and_says_why(venv, tmp_path):
    run(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", tmp_path, cwd=ROOT)
    (sdist,) = tmp_path.glob("gradbus-*.tar.gz")
    with tarfile.open(sdist) as archive:
        held = {name.partition("/")[2] for name in archive.getnames()}
    assert set(run("git", "ls-files", "*meson.build", cwd=ROOT).split()) <= held

    no_libraries = {"PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": "", "CMAKE": "false"}
    for variables, cause in ({"CC": "absent-cc"}, "no C compiler"), (no_libraries, '"msgpack'):
        venv.install(sdist, **variables)
        assert venv.commands() == set()
        for call in "local()", "train('word2vec', [['a', 'b']])":
            said = venv.run(f"import gradbus; gradbus.{call}").stderr
            assert re.search(f"NotFound: .*{cause}.*\n.*apt-get install .* libzmq3-dev", said), said


@pytest.mark.xdist_group("news")  # with the other tests that need the base image
def test_the_wheel_works_in_a_container_with_only_python(tmp_path):
    write_topics(tmp_path / "my.txt", 100, tokens=100_000)
    write_clicks(tmp_path / "clicks.parquet")
    with pa.output_stream(tmp_path / "clicks.csv.zst") as packed:
        packed.write(b"click,site\n" + b"1,news\n0,mail\n" * 20)
    (tmp_path / "edges.txt").write_text("".join(f"n{i} n{(i + 1) % 20}\n" for i in range(20)))
    (tmp_path / "example.py").write_text(EXAMPLE)
    (tmp_path / "https.py").write_text(OVER_HTTPS)
    write_certificate(tmp_path / "site.pem").chmod(0o644)

    with clean_container() as container:
        container.install("python3")
        wheel = run(ROOT / "scripts/wheel", "--build", BUILD, "--output", tmp_path)
        assert re.search(r"/gradbus-[\d.]+-py3-none-manylinux_2_\d+_\w+\.whl$", wheel)
        version = container.shell("python3 -V").split()[1]
        suiting = [f"--python-version={version}", "--only-binary=:all:"]
        run(*PIP, "download", *suiting, "--dest", tmp_path, wheel, "pip")
        container.copy(*tmp_path.iterdir())
        container.shell(
            """python3 -m venv --without-pip 'my env'
            export PYTHONPATH="$(ls pip-*.whl)"
            'my env/bin/python' -m pip install --no-index --no-compile -f . gradbus"""
        )

        def inside(script):
            return container.shell(f'PATH="/tmp/my env/bin:$PATH"; {script}')

        for program in PROGRAMS:
            release = run_gradbus("--version").stdout.split()[-1]
            assert inside(f"{program} --version").split()[-1] == release
        assert inside("python example.py").splitlines() == promised_by(EXAMPLE)
        inside("gradbus train word2vec my.txt -o vectors.bin --dim 32")
        assert re.search(r"t\d_", inside("gradbus similar --top 1 vectors.bin t3_0"))[0] == "t3_"
        inside("gradbus train line edges.txt -o nodes.bin")
        assert len(re.findall(r"\bn\d+", inside("gradbus similar --top 3 nodes.bin n0"))) == 3
        for kind, rows in ("logistic", "parquet"), ("fm", "csv.zst"), ("mlp", "parquet"):
            inside(f"gradbus train {kind} clicks.{rows} --label click -o {kind}.safetensors")
            predictions = inside(f"gradbus predict {kind}.safetensors clicks.{rows}")
            assert len(predictions.splitlines()) == 40

        assert re.match("1 .*install ca-certificates", inside("python https.py"), re.S)
        of_fedora = "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"
        container.shell(f"install -D site.pem {of_fedora}", user="root")
        assert inside("python https.py").startswith("0 ")

        # Python and apt bring some of the same libraries, which must not be what made this work.
        bundle = "'my env'/lib/*/site-packages/gradbus/_bin"
        found = re.findall(r"(\S+)\.so\S* => (\S+ ?\S*)", inside(f"ldd {bundle}/bin/*"))
        outside = {name for name, path in found if not path.startswith("/tmp/my env/")}
        assert outside <= {"libc", "libgcc_s", "libm", "libpthread", "libresolv", "libstdc++"}
        licenses = inside(f"cd {bundle}/licenses; cat pyarrow.txt openblas.txt LGPL-3")
        assert all(name in licenses for name in ("Apache Arrow", "OpenBLAS", "LESSER GENERAL"))
