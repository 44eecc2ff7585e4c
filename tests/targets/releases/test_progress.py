import io
import sys

from patcher.targets.progress import transferring


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_gets_a_bar_for_each_transfer_and_its_cursor_back(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())

    with transferring("vllm==1.0") as first:
        first.whole_size = 300_000_000
        first.expect(4_000_000)
        first.advance(1_000_000)
        with transferring("[bold]vllm==1.1"):
            pass

    shown = terminal.getvalue()
    assert "1.0/4.0 MB" in shown
    assert "Fetching [bold]vllm==1.1" in shown
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l")
    assert shown.endswith("Fetched vllm==1.0: 1.0 MB of 300.0 MB\n")
