"""The explorer on a 12-layer BERT: the page's size, and the time to write, open and use it."""

import argparse
import tempfile
import time
from pathlib import Path

import torch
import transformers

import opgraph as og
from tests.explorer.browser import chromium

ACTIONS = {
    "next step": ["]"],
    "last step": ["End"],
    "search and open a kernel": ["/", *"gelu", "Enter"],
    "first step": ["Home"],
    "expand everything": ["e"],
    "pan, all expanded": ["Shift+ArrowDown"],
    "next step, all expanded": ["]"],
}
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def timed(name, action, *arguments, **keywords):
    start = time.perf_counter()
    action(*arguments, **keywords)
    print(f"{name:28}{time.perf_counter() - start:6.2f} s")


def write(path):
    model = transformers.BertModel(transformers.BertConfig()).eval()
    graph = og.from_torch(model, torch.zeros((1, 128), dtype=torch.int64))
    timed(f"write {len(graph.nodes)} nodes", og.explore, graph, path=path, title="BERT")


def use(path):
    def load():
        page.goto(path.resolve().as_uri())
        page.evaluate(PAINTED)

    def press(keys):
        for key in keys:
            page.keyboard.press(key)
        page.evaluate(PAINTED)

    print(f"{'size':28}{path.stat().st_size / 1e6:6.2f} MB")
    with chromium() as browser:
        page = browser.new_page()
        timed("open", load)
        for name, keys in ACTIONS.items():
            timed(name, press, keys)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", nargs="?", type=Path, help="a page to time instead")
    path = parser.parse_args().page
    with tempfile.TemporaryDirectory() as folder:
        if not path:
            path = Path(folder, "bert.html")
            write(path)
        use(path)


if __name__ == "__main__":
    main()
