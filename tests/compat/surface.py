"""What programs can rely on, as lines of text. Any change but an addition removes a line."""

import ast
import re
import runpy
import subprocess
import tempfile
from pathlib import Path

from harness import BIN, BUILD, ROOT

HEADERS = sorted((ROOT / "include/gradbus").glob("*.h"))
LIBRARY = BUILD / "client/libgradbus.so"
PACKAGE = ROOT / "python/gradbus"


def _output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


# C


def _c_source():
    text = "".join(header.read_text() for header in HEADERS)
    return re.sub(r"/\*.*?\*/", "", text, flags=re.S)


def _split_declaration(text):
    """The type and the name of a field or a parameter."""
    before, name, size = re.fullmatch(r"(.*?) ?(\w+)(\[\w+\])?", " ".join(text.split())).groups("")
    return before + size, name


def c_functions():
    """The types of the functions and callbacks that the headers declare, by name."""
    declared = re.findall(r"^(GB_API|typedef) ([\w *]+?)(\w+)\((.*?)\);", _c_source(), re.M | re.S)
    return {
        (kind, name): f"{result}({', '.join(_split_declaration(p)[0] for p in params.split(','))})"
        for kind, result, name, params in declared
    }


def c_symbols():
    """Without those that linkers and sanitizers add."""
    listed = _output("nm", "-D", "--defined-only", "--just-symbols", LIBRARY).split()
    return {name for name in listed if not name.startswith("_")}


def _c_measures():
    """Pairs of a line's beginning, and the C expression whose value ends it."""
    source = _c_source()
    for body, name in re.findall(r"typedef enum \{(.*?)\} (\w+);", source, re.S):
        yield f"enum {name} has size", f"sizeof({name})"
        yield from ((f"constant {each} is", each) for each in re.findall(r"GB_\w+", body))
    for body, name in re.findall(r"typedef (?:struct|union) \{(.*?)\} (\w+);", source, re.S):
        fields = [_split_declaration(field) for field in body.split(";")[:-1]]
        yield f"struct {name} has {len(fields)} fields and size", f"sizeof({name})"
        for kind, field in fields:
            yield f"field {name}.{field} is {kind} at", f"offsetof({name}, {field})"
    for name in set(re.findall(r"#define (GB_\w+) \w+\n", source)) - {"GB_PLUGIN_ABI"}:
        yield f"constant {name} is", name


def c():
    program = [f"#include <gradbus/{header.name}>" for header in HEADERS]
    program += ["#include <stdio.h>", "int main(void) {"]
    program += [f'printf("{line} %zu\\n", (size_t){value});' for line, value in _c_measures()]
    with tempfile.TemporaryDirectory() as folder:
        measure = Path(folder, "measure")
        compile_it = ["cc", "-xc", "-", f"-I{ROOT}/include", "-o", measure]
        _output(*compile_it, input="\n".join([*program, "}"]))
        yield from _output(measure).splitlines()
    yield from (f"function {name} is {kind}" for (_, name), kind in c_functions().items())
    yield from (f"symbol {name}" for name in c_symbols())
    yield from (f"header {header.name}" for header in HEADERS)
    yield "soname " + re.search(r"SONAME +(\S+)", _output("objdump", "-p", LIBRARY))[1]


# Python, from its source, since gradbus.torch can't be imported without PyTorch


def _python_function(name, node):
    arguments = node.args
    positional = [each.arg for each in arguments.args if each.arg != "self"]
    defaults = dict(zip(reversed(positional), reversed(arguments.defaults), strict=False))
    keywords = [each.arg for each in arguments.kwonlyargs]
    defaults |= dict(zip(keywords, arguments.kw_defaults, strict=True))
    if name.endswith("__"):
        yield name
        return
    yield f"{name} requires ({', '.join(n for n in positional + keywords if not defaults.get(n))})"
    yield from (f"{name} takes {each} at {place}" for place, each in enumerate(positional))
    yield from (
        f"{name} has {key}={ast.unparse(value)}" for key, value in defaults.items() if value
    )
    yield from [f"{name} takes more arguments"] if arguments.vararg else []
    yield from [f"{name} takes more keywords"] if arguments.kwarg else []


def _python_class(name, node, module, constructed):
    inherits_init = all(getattr(each, "name", None) != "__init__" for each in node.body)
    for base in map(ast.unparse, node.bases):
        if base in module and base != "Error":
            yield from _python_class(name, module[base], module, constructed and inherits_init)
        else:
            yield f"{name} is a {base}"
    fields = [each.target.id for each in node.body if isinstance(each, ast.AnnAssign)]
    if "NamedTuple" in map(ast.unparse, node.bases):
        yield f"{name} unpacks to {', '.join(fields)}"
    for each in ast.walk(node):
        if isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Store):
            fields += [each.attr] if ast.unparse(each.value) == "self" else []
    yield from (f"{name}.{field}" for field in fields if not field.startswith("_"))
    for method in node.body:
        if not isinstance(method, ast.FunctionDef):
            continue
        decorators = set(map(ast.unparse, method.decorator_list))
        if method.name == "__init__":
            yield from _python_function(name, method) if constructed else []
        elif "property" in decorators:
            yield from [] if method.name.startswith("_") else [f"{name}.{method.name}"]
        elif "overload" not in decorators and re.fullmatch(_PUBLIC_METHOD, method.name):
            yield from _python_function(f"{name}.{method.name}", method)


_PUBLIC_METHOD = r"[a-z]\w*|__(enter|exit|len|eq|hash)__"


def python():
    for package in "gradbus", "gradbus.sklearn", "gradbus.torch":
        folder = PACKAGE.parent / package.replace(".", "/")
        for statement in ast.parse((folder / "__init__.py").read_text()).body:
            if not isinstance(statement, ast.ImportFrom) or not statement.level:
                continue
            body = ast.parse((folder / f"{statement.module.replace('.', '/')}.py").read_text()).body
            module = {node.name: node for node in body if hasattr(node, "name")}
            for alias in statement.names:
                name, node = f"{package}.{alias.name}", module.get(alias.name)
                yield name
                if isinstance(node, ast.FunctionDef):
                    yield from _python_function(name, node)
                elif node:
                    # The other classes' instances come from a client.
                    constructed = package != "gradbus" or alias.name == "Error"
                    yield from _python_class(name, node, module, constructed)


# The command line, the protocol and HTTP


def commands():
    manual = runpy.run_path(ROOT / "packaging/manual.py")

    def describe(program, *words):
        name, page = " ".join([program, *words]), manual["Help"](BIN / program, *words)
        yield name
        for line in page.options:
            letter, flag, value, _ = manual["OPTION"].fullmatch(line).groups()
            yield from (f"{name} {each}{' VALUE' * bool(value)}" for each in (letter, flag) if each)
        for word, _ in page.commands:
            yield from describe(program, *words, word)

    for program in manual["PROGRAMS"]:
        yield from describe(program)


def protocol():
    """By the manual, which test_protocol.py holds to the services."""
    public = re.sub(
        r"^```.*?^```", "", (ROOT / "docs/reference/protocol.md").read_text(), flags=re.M | re.S
    )
    kinds = {"Operation": "operation", "Code": "error", "Event": "event", "Limit": "limit"}
    for section in public.split("\n## "):
        owner = re.match("Operations( of .*)|", section)[1] or ""
        for heading, rows in re.findall(r"^\| (\w+) \|.*\n\|---.*\n((?:\|.*\n)+)", section, re.M):
            cells = re.findall(r"^\| (`[^|]*)", rows, re.M) if heading in kinds else []
            names = re.findall(r"`(\w+)`", "".join(cells))
            yield from (f"{kinds[heading]} {name}{owner}" for name in names)
    yield from (f"word {word}" for word in _words(public) - {"localhost", "p"})


def _words(text):
    return set(re.findall(r"`([a-z][a-z0-9_]*)[?`[]", text))


def documented_fields():
    """A reply's other fields are internal."""
    words = {line.removeprefix("word ") for line in protocol() if line.startswith("word ")}
    for page in "tables.md", "optimizers.md":
        words |= _words((ROOT / "docs/reference" / page).read_text())
    return words


def functions(described):
    for function in described:
        if "direct" not in function["flags"]:
            name, args = function["name"], function["args"]
            required = sum(not arg.get("optional") for arg in args)
            yield f"{name} {'writes' if 'writes' in function['flags'] else 'reads'}"
            kinds = [f"{arg['kind']} {arg['name']}" for arg in args]
            yield f"{name} requires ({', '.join(kinds[:required])})"
            yield from (f"{name} takes {kinds[at]} at {at}" for at in range(required, len(args)))


def metrics(role, text):
    yield from (f"{name} is a {kind} of the {role}" for name, kind in _TYPE.findall(text))


_TYPE = re.compile(r"^# TYPE (\w+) (\w+)$", re.M)


def metric_labels():
    """By the manual, since a metric has no labels while it has no samples."""
    text = (
        (ROOT / "docs/reference/monitoring.md")
        .read_text()
        .split("\n## Metrics")[1]
        .split("\n## ")[0]
    )
    for names, labels in re.findall(r"^\| (`.*?) \| (`.*?) \|", text, re.M):
        for name in re.findall(r"\w+", names):
            yield from (f"gradbus_{name} has label {each}" for each in re.findall(r"\w+", labels))


def field_paths(value, path=""):
    """Of a reply or a JSON result. The maps that users fill are not looked into."""
    if isinstance(value, list):
        for item in value:
            yield from field_paths(item, path)
    elif isinstance(value, dict) and not path.endswith(("settings.", "metrics.")):
        for key, item in value.items():
            yield path + key
            yield from field_paths(item, f"{path}{key}.")
