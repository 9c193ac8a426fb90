"""Every example in the manual runs, page by page, in one namespace and an empty folder.

So none needs the checkout, which a user of the wheel lacks.
"""

import doctest
import importlib
import re
import sys
from pathlib import Path

import pytest

from docs import primitives
from docs.reference import GENERATED
from opgraph.ascend.kernels import table
from opgraph.ascend.recipes.declare import RECIPES
from opgraph.ir import PRIMITIVES
from opgraph.lowering import registry
from tests.command_line import opgraph

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# A block that opens with a name after its language, as in "csv rows.csv", is a file to save.
CODE_BLOCK = re.compile(r"^```(\w*) ?([\w.]*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def run_python(source, namespace, page):
    """A block that begins with `# name.py` is saved under that name.

    A reference page goes on to use its names. The README and the guides must import them, as
    the reader who follows along does.
    """
    saved = re.match(r"# ([\w.]+\.py)\n", source)
    if saved:
        Path(saved[1]).write_text(source, "utf-8")
        importlib.invalidate_caches()
    if not saved or page.parent.name == "docs":
        exec(compile(source, saved[1] if saved else page.name, "exec"), namespace)


def run_pycon(source, namespace, page):
    test = doctest.DocTestParser().get_doctest(source, namespace, page.name, str(page), 0)
    assert not doctest.DocTestRunner(optionflags=LOOSELY).run(test, clear_globs=False).failed
    namespace.update(test.globs)


def run_console(source, namespace, page):
    for line, expected in re.findall(r"^\$ opgraph (.*)\n((?:(?!\$ ).*\n)*)", source, re.MULTILINE):
        line, _, redirected = line.partition(" > ")
        outcome = opgraph(line)
        if redirected:
            Path(redirected).write_text(outcome.out, "utf-8")
        printed = outcome.err if redirected else outcome.out + outcome.err
        if expected:
            assert doctest.OutputChecker().check_output(expected, printed, LOOSELY), printed
        else:
            assert outcome.code == 0, printed


RUNNERS = {"python": run_python, "pycon": run_pycon, "console": run_console}


@pytest.fixture
def own_declarations():
    """Forgets the API, the primitive and the recipe that architecture.md declares."""
    yield
    registry._DECLARED.pop("aclnnSoftsign", None)
    PRIMITIVES.pop("Softsign", None)
    RECIPES.pop("aclnnSoftsign", None)
    table._ROWS.pop("Softsign", None)
    registry.all_apis.cache_clear()
    registry._by_plain_name.cache_clear()


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for saved in tmp_path.glob("*.py"):
        sys.modules.pop(saved.stem, None)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, readers_folder, own_declarations):
    text = page.read_text("utf-8")
    if "import onnxruntime" in text:
        pytest.importorskip("onnxruntime")
    namespace = {"__name__": "__docs__"}
    for language, name, source in CODE_BLOCK.findall(text):
        if name:
            Path(name).write_text(source, "utf-8")
        elif language in RUNNERS:
            RUNNERS[language](source, namespace, page)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def links(page):
    """The file and the anchor of each link within the project."""
    found = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", re.sub("`.*?`", "", prose(page)))
    return [((page.parent / (path or page.name)).resolve(), anchor) for path, anchor in found]


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in links(page):
        assert path.exists() and (not anchor or anchor in anchors(path)), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    readme, *manual = (page.resolve() for page in PAGES)
    assert set(manual) - {path for path, _ in links(readme)} == set()


@pytest.mark.parametrize("path", GENERATED, ids=lambda path: path.name)
def test_generated_files_are_current(path):
    assert path.read_text("utf-8") == "\n".join(GENERATED[path]()) + "\n", "run `make reference`"


def test_every_primitive_says_what_it_computes():
    entries = [entry for path in primitives.source_files() for entry in primitives.entries(path)]
    assert {"Add", "Relu", "View"} <= {entry.op.name for entry in entries}
    assert [entry.op.name for entry in entries if not (entry.op.doc or entry.formula)] == []
