"""Draw the README's picture from a real run, on a release with one attribute renamed."""

import os
import pty
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.text import Text

from patcher.targets.releases.fetch import fetch_release

FILE = "vllm/v1/worker/gpu/model_states/mamba_hybrid.py"


def on_a_terminal(site: str) -> str:
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "patcher", "apply", "--target", site]
    subprocess.run(
        command, stdout=theirs, cwd=site, env=os.environ | {"TERM": "xterm"}, check=False
    )
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    return shown.decode().replace("\r\n", "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as site:
        fetch_release("vllm==0.31.0").unpack(Path(site))
        file = Path(site, FILE)
        file.write_text(file.read_text().replace("num_computed_tokens", "num_cached_tokens"))
        output = on_a_terminal(site).replace(site, "/usr/local/lib/python3.12/dist-packages")
    console = Console(record=True, width=94)
    console.print(Text.from_ansi(f"$ patcher apply\n{output}".rstrip()))
    without_web_fonts = re.sub(r"@font-face \{.*?\}", "", console.export_svg(title=""), flags=re.S)
    Path(__file__).with_name("drift.svg").write_text(without_web_fonts)
