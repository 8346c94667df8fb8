"""What `meson install` gives, and the Debian package."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from clean_system import clean_container
from containers import inspect, run
from harness import BIN, BUILD, ROOT, SANITIZED, run_gradbus, wait_for
from parquet_files import write_clicks
from texts import write_topics
from watching import fetch

PROGRAMS = ["gradbus", "gradbus-merger", "gradbus-shard", "gradbus-worker"]

# A sanitized library can't be linked into a plain program.
pytestmark = pytest.mark.skipif(SANITIZED, reason="needs the plain build")


def need(program):
    return shutil.which(program) or pytest.skip(f"needs {program}")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    staged = tmp_path_factory.mktemp("installed")
    run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", staged)
    return next(staged.rglob("bin")).parent


@pytest.mark.xdist_group("install")
class TestInstalledTree:
    def test_the_example_builds_through_pkg_config(self, prefix, tmp_path, new_cluster):
        assert sorted(os.listdir(prefix / "bin")) == PROGRAMS
        search = {"PKG_CONFIG_LIBDIR": str(next(prefix.rglob("pkgconfig")))}
        query = ["pkg-config", f"--define-variable=prefix={prefix}", "gradbus"]
        flags = shlex.split(run(*query, "--cflags", "--libs", env=os.environ | search))
        run("cc", "-Wall", "-Werror", ROOT / "examples/client.c", *flags, "-o", tmp_path / "client")
        assert re.search(r"NEEDED +libgradbus\.so\.1\n", run("objdump", "-p", tmp_path / "client"))
        libraries = {"LD_LIBRARY_PATH": run(*query, "--variable=libdir", env=os.environ | search)}
        endpoint = new_cluster(shards=1).start().endpoint
        assert run(tmp_path / "client", endpoint, env=os.environ | libraries).startswith("22\n")

    def test_the_arrow_module_brings_its_libraries(self, prefix, tmp_path):
        assert str(ROOT / ".arrow") not in run("ldd", prefix / "lib/gradbus/gradbus-arrow.so")
        rows, model = write_clicks(tmp_path / "a.parquet"), tmp_path / "a.safetensors"
        run(prefix / "bin/gradbus", "train", "logistic", rows, "-o", model)
        assert len(run(prefix / "bin/gradbus", "predict", model, rows).split()) == 40

    def test_each_header_stands_alone(self, prefix):
        for header in os.listdir(ROOT / "include/gradbus"):
            check = ["cc", "-std=c11", "-Wall", "-Werror", "-fsyntax-only", "-xc", "-"]
            run(*check, f"-I{prefix}/include", input=f"#include <gradbus/{header}>\n")

    @pytest.mark.parametrize(
        "command", [*PROGRAMS[1:], "gradbus up", "gradbus psf", "gradbus train word2vec"]
    )
    def test_the_manual_has_all_of_the_help(self, prefix, command):
        program, *words = command.split()
        page = prefix / f"share/man/man1/{program}.1"
        shown = run(need("mandoc"), "-Werror", "-Tascii", "-Owidth=400", page)
        manual = " ".join(re.sub(".\b", "", shown).split())
        for line in run(BIN / program, *words, "--help").removeprefix("Usage:").splitlines():
            if "train" in words:  # these defaults suit this machine, so the manual leaves them out
                line = re.sub(r"(--(shards|workers) N .*default) \d+\)", r"\1:", line)
            assert line.startswith("Options") or " ".join(line.split()) in manual

    @pytest.mark.parametrize(
        ("line", "expected"),
        [
            ("gradbus si", "similar"),
            ("gradbus train wo", "word2vec"),
            ("gradbus train word2vec up --min-c", "--min-count"),
            ("gradbus train word2vec --outp", "--output"),
            ("gradbus train word2vec st", ""),
            ("gradbus-shard --id 0 --sync ", "auto never always"),
            ("gradbus-merger --advertise-p", "--advertise-publish"),
        ],
    )
    def test_bash_completes(self, prefix, line, expected):
        script = """source "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
            _gradbus "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}" """
        completion = prefix / "share/bash-completion/completions" / line.split()[0]
        assert run("bash", "-c", script, completion, *line.split(" ")) == expected

    @pytest.mark.parametrize(
        ("line", "expected"),
        [
            ("gradbus si", "similar:list the words"),
            ("gradbus train wo", "word2vec:Word vectors"),
            ("gradbus train word2vec up --c", "--cbow:predict a word"),
            ("gradbus-shard --s", "--sync:which changes wait"),
            ("gradbus train word2vec st", "files"),
        ],
    )
    def test_zsh_completes(self, prefix, line, expected):
        script = """_describe() { print -l -- ${(P)2} }; _files() { print files }
            fpath=($0); autoload _gradbus; words=($@) CURRENT=$# PREFIX=$@[-1]; _gradbus"""
        functions = prefix / "share/zsh/site-functions"
        offered = run(need("zsh"), "-fc", script, functions, *line.split()).splitlines()
        assert any(each.startswith(expected) for each in offered)


def test_a_build_shows_only_its_errors_and_fails(tmp_path):
    rules = "rule run\n  command = $words\nbuild good: run\n  words = true\n"
    (tmp_path / "build.ninja").write_text(f"{rules}build bad: run\n  words = echo oops; false\n")

    def compile_target(target):
        script = ["bash", "-c", 'source "$0" && compile "$@"', ROOT / "scripts/common.sh"]
        done = subprocess.run([*script, tmp_path, target], capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    assert compile_target("good") == (0, "")
    code, said = compile_target("bad")
    assert code == 1 and "\noops\n" in said


@pytest.mark.heavy
@pytest.mark.timeout(1200)
def test_the_scripts_build_and_package_with_the_tools_of_ubuntu_22_04(tmp_path):
    need("dpkg-shlibdeps")
    tools, built = tmp_path / "tools", tmp_path / "built"
    run(sys.executable, "-m", "venv", tools)
    run(tools / "bin/pip", "install", "meson==0.61.2", "ninja==1.10.0.post2")
    old = os.environ | {"PATH": f"{tools / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    script = ["bash", "-ec", 'source "$0"; "$@"', ROOT / "scripts/common.sh"]
    for _ in "configure", "reconfigure":
        run(*script, "configure", built, "-Doptimization=0", "-Ddebug=false", env=old)
    run(*script, "compile", built, "bin/gradbus-merger", env=old)
    # Compiling the rest would take a minute, and use nothing more of these tools.
    for path in map(Path, json.loads(run("meson", "introspect", "--installed", built, env=old))):
        made = Path(str(path).replace(str(built), str(BUILD)))
        if made.exists() and not path.exists():
            shutil.copy(made, path)
    package = run(ROOT / "scripts/deb", "--build", built, "--output", tmp_path, env=old)
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    program = tmp_path / "root/usr/bin/gradbus"
    assert run(program, "--version") == run_gradbus("--version").stdout.strip()
    assert socket.gethostname() not in run("dpkg-deb", "--field", package, "Maintainer")
    assert "no symbols" in run("objdump", "--syms", program)


@pytest.fixture
def container():
    with clean_container() as started:
        yield started


@pytest.mark.heavy
@pytest.mark.timeout(1200)
@pytest.mark.xdist_group("news")  # with the other tests that need the base image
def test_the_package_trains_in_a_clean_container(container, tmp_path):
    inside = container.shell
    need("dpkg-shlibdeps")
    package = run(ROOT / "scripts/deb", "--build", BUILD, "--output", tmp_path)
    topics = write_topics(tmp_path / "topics.txt", 100, tokens=100_000)
    container.copy(package, topics, write_clicks(tmp_path / "a.parquet"))
    container.install("./gradbus_*.deb")
    assert {"libgradbus.so.1", "libopenblas.so.0"} <= set(inside("/sbin/ldconfig -p").split())
    assert "not found" not in inside("ldd /usr/bin/gradbus* /usr/lib/*/libgradbus.so")
    assert inside("gradbus --version") == run_gradbus("--version").stdout.strip()

    inside("gradbus train word2vec topics.txt -o vectors.bin --dim 32")
    neighbours = re.findall(r"t\d_\d+", inside("gradbus similar vectors.bin t3_0"))
    assert len(neighbours) >= 5 and all(word.startswith("t3_") for word in neighbours[:5])

    inside("gradbus train logistic a.parquet -o a.safetensors")
    assert len(inside("gradbus predict a.safetensors a.parquet").split()) == 40

    # To the container, this machine is another host.
    inside("gradbus up --temporary --shards 1 --workers 0 --insecure --http '*:7780'")
    (network,) = inspect(container.name)["NetworkSettings"]["Networks"].values()
    merger = f"{network['IPAddress']}:7780"
    wait_for(lambda: fetch(merger, "/readyz")[0] == 200, "the merger to be ready")
    assert fetch(merger, "/metrics")[0] == 200
    assert fetch(merger, "/", headers={"Host": "localhost"})[0] == 403
