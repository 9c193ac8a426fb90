"""The page in Firefox, and a graph's picture in a real notebook.

Their programs take over a minute to install, so these run only when this file is named:

    pip install -e ".[viewers]"    # and put firefox-esr and geckodriver on the PATH
    python -m pytest tests/explorer/viewers.py

Each test leaves a screenshot in its temporary folder.
"""

import shutil
from xml.etree import ElementTree

import nbformat
import pytest
from nbclient import NotebookClient
from nbconvert import HTMLExporter
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

import opgraph as og
from tests.explorer.samples import HOSTILE_NAMES, qwen3_graph

CELLS = (
    "import opgraph as og\nfrom tests.explorer.samples import *\nog.optimize(step_graph())",
    "named_graph()",
    "qwen3_graph()",
)


@pytest.fixture
def firefox(tmp_path):
    options = webdriver.FirefoxOptions()
    options.binary_location = shutil.which("firefox-esr") or shutil.which("firefox")
    options.add_argument("-headless")
    options.set_preference("browser.download.folderList", 2)  # the folder below
    options.set_preference("browser.download.dir", str(tmp_path))
    options.enable_bidi = True
    with webdriver.Firefox(
        options, webdriver.FirefoxService(shutil.which("geckodriver"))
    ) as driver:
        driver.set_window_size(1400, 985)
        errors = []
        driver.script.add_javascript_error_handler(errors.append)
        yield driver
    assert not errors


def test_a_model_in_firefox(firefox, tmp_path):
    def find(selector):
        return firefox.find_element("css selector", selector)

    def texts(selector):
        found = firefox.find_elements("css selector", selector)
        return [element.get_attribute("textContent") for element in found]

    def press(*keys):
        ActionChains(firefox).send_keys(*keys).perform()

    def view():
        shown = texts("#steps [aria-current=true] .name, .selected > .title, #theme")
        return [*shown, find("#grouping").get_attribute("value"), find("#modules").is_selected()]

    wait = WebDriverWait(firefox, 10)
    firefox.get(og.explore(qwen3_graph(), path=tmp_path / "plan.html").as_uri())
    assert {"layers.0", "layers.1", "layers.2"} <= set(texts(".module > .title"))
    firefox.save_screenshot(tmp_path / "opened.png")
    find("#costliest-lines .rank").click()
    assert len(texts(".selected")) == 1

    press("/", "layers.1 swish", Keys.ENTER, "t", Keys.END)
    assert view() == ["Light", "fuse", "Swish", "kernel", True]
    wait.until(lambda _: "define" in find("#inspector .code").text)
    find("#modules").click()
    firefox.refresh()
    assert view() == ["Light", "fuse", "Swish", "kernel", False]
    firefox.back()
    wait.until(lambda _: view() == ["Light", "fuse", "Swish", "kernel", True])

    find("#memory summary").click()
    find("#chart [value=fused]").click()
    find("#holders .link").click()
    assert find("#plot .chosen span").is_displayed()
    firefox.save_screenshot(tmp_path / "fused.png")
    find("#save").click()
    saved = wait.until(lambda _: [x for x in tmp_path.glob("*.svg") if x.stat().st_size])
    assert "lm_head" in {x.text for x in ElementTree.parse(saved[0]).iterfind(".//{*}text")}


def test_pictures_in_a_notebook(tab, tmp_path):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    NotebookClient(notebook, timeout=120).execute()
    pictures = [cell.outputs[-1].data["image/svg+xml"] for cell in notebook.cells]
    assert HOSTILE_NAMES[0] in "".join(ElementTree.fromstring(pictures[1]).itertext())
    assert "og.explore(graph) shows them all" in pictures[2]

    exported, _ = HTMLExporter(template_name="basic").from_notebook_node(notebook)
    (path := tmp_path / "notebook.html").write_text(f'<meta charset="utf-8">{exported}', "utf-8")
    tab.goto(path.as_uri())
    widths = tab.locator(".output_svg > *").evaluate_all("(x) => x.map((y) => y.naturalWidth)")
    assert len(widths) == len(CELLS)
    assert min(widths) > 200
    tab.screenshot(path=tmp_path / "notebook.png", full_page=True)
