"""Writes explorer.png: the explorer on the README's model. It needs Chromium on the PATH."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path
from typing import Any

import opgraph as og
from tests.explorer.browser import chromium

DOCS = Path(__file__).parent


def readme_graph() -> og.Graph:
    readme = (DOCS.parent / "README.md").read_text("utf-8")
    [source] = re.findall(r"^# qwen\.py\n.*?(?=^```)", readme, re.MULTILINE | re.DOTALL)
    namespace: dict[str, Any] = {"__name__": "qwen"}
    exec(compile(source, "qwen.py", "exec"), namespace)
    return namespace["graph"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        path = Path(folder, "plan.html")
        og.explore(readme_graph(), path=path, title="Qwen3-0.6B")
        tab = browser.new_page(offline=True, viewport={"width": 1360, "height": 860})
        tab.goto(path.as_uri())
        tab.screenshot(path=DOCS / "explorer.png", animations="disabled")


if __name__ == "__main__":
    main()
