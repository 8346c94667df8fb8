"""The tree is as the manual says: which folder uses which, and where each link leads."""

import re
from graphlib import TopologicalSorter

from harness import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
LIBRARIES = {
    "msgpack": "msgpack-c",
    "zmq": "libzmq",
    "czmq": "czmq",
    "xxh": "xxHash",
    "utf8proc": "utf8proc",
    "yajl": "yajl",
    "microhttpd": "libmicrohttpd",
    "zlib": "zlib",
    "archive": "libarchive",
    "curl": "libcurl",
    "expat": "Expat",
}
MAY_USE = {
    folder: set(filter(None, uses.strip().split(", ")))
    for folder, uses in re.findall(
        r"^\| `([\w/]+)/` \|[^|]*\|([^|]*)\|$", (ROOT / "docs/architecture.md").read_text(), re.M
    )
}


def within_reach(folder):
    return {folder}.union(*map(within_reach, MAY_USE.get(folder, ())))


def rows_above(path):
    """The listed folders that hold a path, outermost first."""
    return sorted(folder for folder in MAY_USE if str(path).startswith(f"{folder}/"))


def used_by(source):
    """Each include that names a folder of ours or a library, and what it names."""
    for mark, header in re.findall(r'^#\s*include ([<"])(.*)[>"]', source.read_text(), re.M):
        if mark == "<":
            yield from ((header, name) for key, name in LIBRARIES.items() if header.startswith(key))
        elif "/" in header:
            yield header, (rows_above(header) or [header])[0]


def sources():
    tops = {folder.split("/")[0] for folder in MAY_USE} | {"examples"}
    return [p for top in tops for end in ("c", "h", "inc") for p in ROOT.glob(f"{top}/**/*.{end}")]


def test_folders_use_only_what_the_architecture_allows():
    faults, seen = [], set()
    for source in sources():
        path = source.relative_to(ROOT)
        # What has no row, such as the examples, gets only the installed headers.
        allowed = within_reach(rows_above(path)[-1]) if rows_above(path) else set()
        for header, used in used_by(source):
            seen.add(used)
            if used not in allowed:
                faults.append(f"{path} includes {header}")
    assert not faults, "\n".join(faults)
    assert seen >= {*LIBRARIES.values(), "protocol", "common/base"}


def test_no_modules_include_each_other():
    """A module is a source file and the header of the same name."""
    modules = TopologicalSorter()
    for source in sources():
        module = str(source.relative_to(ROOT).with_suffix(""))
        modules.add(
            module, *set(re.findall(r'#include "(.*)\.\w+"', source.read_text())) - {module}
        )
    assert "services/merger/mechanisms/catalog" in list(modules.static_order())


def test_the_paths_that_the_manual_names_exist():
    tops = "|".join({folder.split("/")[0] for folder in MAY_USE} | {"tests", "scripts", "bench"})
    for page in ROOT / "docs/architecture.md", ROOT / "README.md":
        named = re.findall(rf"`((?:{tops})/[\w/.]*)`", prose(page))
        assert [path for path in named if not (ROOT / path).exists()] == []


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for target in re.findall(r"\[[^]]*\]\(([^)\s]+)\)", text):
        if "://" not in target:
            name, _, anchor = target.partition("#")
            yield (page.parent / name).resolve() if name else page, anchor


def test_every_link_leads_somewhere():
    broken = [
        f"{page.name}: {path.name}#{anchor}"
        for page in PAGES
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links(PAGES[0])}
