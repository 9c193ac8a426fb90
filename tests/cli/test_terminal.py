"""The command in a process of its own, on a real terminal and in a pipe."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows has no pty and no SIGPIPE")

ROOT = Path(__file__).parents[2]
HIDE_CURSOR, SHOW_CURSOR = b"\x1b[?25l", b"\x1b[?25h"


def heed_ctrl_c():
    """A shell's background job ignores it, and so would its children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def start(*words, **streams):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TERM": "xterm"}
    command = [sys.executable, "-m", "opgraph", *words]
    return subprocess.Popen(command, env=environment, preexec_fn=heed_ctrl_c, **streams)


def test_long_work_shows_on_a_terminal_and_ends_cleanly_on_ctrl_c(tmp_path):
    (tmp_path / "slow.py").write_text("import time\nprint('waiting')\ntime.sleep(60)\n")
    reader, terminal = os.openpty()
    with start(
        "show", "slow.py:f", cwd=tmp_path, stdout=subprocess.PIPE, stderr=terminal
    ) as process:
        os.close(terminal)
        with open(reader, "rb", buffering=0) as screen:
            shown = b""
            while b"waiting" not in shown:
                shown += screen.read(4096) or pytest.fail(repr(shown))
            process.send_signal(signal.SIGINT)
            while SHOW_CURSOR not in shown:
                shown += screen.read(4096) or pytest.fail(repr(shown))
            assert process.communicate()[0] == b"" and process.returncode == 130
    assert HIDE_CURSOR in shown and b"Reading slow.py:f" in shown


def test_a_pipe_gets_no_progress_and_may_close_early():
    with start("list", stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141
