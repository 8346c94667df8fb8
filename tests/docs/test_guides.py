"""The manual's guides and examples do what their pages show."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, ROOT, SANITIZED, free_endpoint, run_gradbus

FRACTION = r"\d+\.\d+(?:e-\d+)?"
TOLERANCE = 0.03  # figures vary with the CPU and the number of cores
END = "end of the command"
PROLOGUE = "export no_proxy=127.0.0.1; trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n"
GUIDES = [
    pytest.param(
        page, id=page.stem, marks=[pytest.mark.heavy] * ("import torch" in page.read_text())
    )
    for page in sorted((ROOT / "docs/guides").glob("*.md"))
]


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def matches(shown, printed):
    """A line of `...` stands for any lines, and a fraction for any that is close to it."""
    pattern = f"({FRACTION})".join(map(re.escape, re.split(FRACTION, shown)))
    found = re.fullmatch(pattern.replace(re.escape("...\n"), r"(?:.*\n)*"), printed)
    figures = pytest.approx(list(map(float, re.findall(FRACTION, shown))), abs=TOLERANCE)
    return bool(found) and list(map(float, found.groups())) == figures


def in_order(lines):
    return "".join(sorted(lines.splitlines(keepends=True)))


@pytest.mark.parametrize("page", GUIDES)
def test_a_guide_prints_what_it_shows(page, tmp_path):
    endpoint = free_endpoint()
    text = page.read_text().replace("tcp://127.0.0.1:7700", endpoint)
    text = text.replace("127.0.0.1:8700", free_endpoint().removeprefix("tcp://"))
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(text, "console")), re.M)
    assert steps

    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "demo").mkdir()
    for program in blocks(text, "python"):
        name = re.match(r"# (\S+\.py)\n", program)[1]
        for folder in tmp_path, tmp_path / "demo":
            (folder / name).write_text(program)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    try:
        done = subprocess.run(
            ["bash", "-ec", PROLOGUE + "".join(f"{line}\necho {END}\n" for line, _ in steps)],
            cwd=tmp_path,
            env=os.environ | {"PATH": path, "PYTHONPATH": str(ROOT / "python")},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
    finally:
        run_gradbus("down", "--merger", endpoint, check=False)
    assert done.returncode == 0, done.stdout

    for (command, shown), printed in zip(steps, done.stdout.split(f"{END}\n")[:-1], strict=True):
        if command.startswith("gradbus similar"):  # near ties may swap places
            shown, printed = in_order(shown), in_order(printed)
        assert matches(shown, printed), f"$ {command}\n{printed}"


def test_the_c_example_prints_what_its_page_says(cluster, tmp_path):
    text = (ROOT / "docs/reference/c-client.md").read_text()
    (tmp_path / "app.c").write_text(blocks(text, "c")[0])
    library = BUILD / "client"
    flags = [f"-I{ROOT / 'include'}", f"-L{library}", f"-Wl,-rpath,{library}", "-lgradbus"]
    flags += ["-fsanitize=address,undefined"] * SANITIZED
    subprocess.run(["cc", "app.c", "-o", "app", *flags], cwd=tmp_path, check=True)
    printed = subprocess.check_output([tmp_path / "app", cluster.endpoint], text=True)
    assert f"prints `{printed.strip()}`" in text


def section(title):
    """The C blocks of a section of CONTRIBUTING.md."""
    text = (ROOT / "CONTRIBUTING.md").read_text()
    return blocks(text.split(f"\n## {title}\n")[1].split("\n## ")[0], "c")


def compile_as(path, code):
    """Checks the code with the flags that the build has for that source file."""
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    command = shlex.split(next(e["command"] for e in entries if e["file"].endswith(f"/{path}")))
    flags = [word for word in command if word.startswith(("-I", "-D", "-W", "-std"))]
    check = ["cc", *flags, "-Werror", "-fsyntax-only", "-xc", "-"]
    subprocess.run(check, input=code, text=True, cwd=BUILD, check=True)


def test_the_trainer_for_contributors_compiles():
    compile_as("trainers/trainer.c", "".join(section("Add a trainer")))


@pytest.mark.parametrize(("family", "first"), [("elementwise", 0), ("aggregates", 2)])
def test_the_functions_for_contributors_compile(family, first):
    code, entry = section("Add a built-in function")[first : first + 2]
    path = f"engine/psf/{family}.c"
    table = f"const gb_psf added[] = {{{entry}}};"
    compile_as(path, (ROOT / path).read_text() + code + table)
