"""A small recipe in the working folder, with two releases to bump between."""

import difflib
import re
import shutil
from pathlib import Path

from patcher.registry.discovery import BUILT_IN
from tests.files import write
from tests.memory import FILE, source

OLD = source("""
    def size(count):
        first = 1
        pages = count // 16
        return pages + first


    def name():
        return str(1)


    def other():
        return repr(1)


    def last(count):
        spare = count // 4
        return spare
""")
NEW = OLD.replace("count // 16", "-(count // -16)")
BUILT_IN_IDS = [path.parent.name for path in BUILT_IN.glob("*/patch.toml")]
FOLDER = Path("patcher-edit")
EDITED = FOLDER / FILE


def release(folder, version, text, **others):
    """Write a vLLM with one module, and further ones by their names."""
    files = {"vllm/__init__.py": "", FILE: text, "vllm/t.jinja": "a\nb\n"}
    files[f"vllm-{version}.dist-info/METADATA"] = f"Name: vllm\nVersion: {version}\n"
    files |= {f"vllm/{name}.py": code for name, code in others.items()}
    return write(Path(folder), files)


def configure(pin, name="patcher.toml"):
    """Pin a target, and switch off the built-in patches, which do not fit these releases."""
    off = "".join(f"patch.{patch}.enabled = false\n" for patch in BUILT_IN_IDS)
    Path(name).write_text(f'format = 1\npin = "{pin}"\n{off}')


def diff_of(old, new, path=FILE):
    lines = old.splitlines(True), new.splitlines(True)
    return "".join(difflib.unified_diff(*lines, f"a/{path}", f"b/{path}"))


def resolve(code, file=EDITED):
    """Put code in the place of the first conflict."""
    text, found = re.subn(r"(?ms)^<{7} .*?^>{7} .*?\n", lambda _: code, file.read_text(), count=1)
    assert found
    file.write_text(text)


def applied(cli, target, *options):
    """Return the files that `apply` makes of a copy of a release, without their markers."""
    copy = Path("applied")
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(target, copy)
    ran = cli("apply", "--target", copy, *options)
    assert ran.code == 0, ran.out + ran.err
    return {
        path: re.sub(r"(?m)^ *# patcher:(begin|end) .*\n", "", text)
        for path, text in sources_in(copy).items()
    }


def sources_in(folder):
    files = filter(Path.is_file, (folder / "vllm").rglob("*"))
    return {
        path.relative_to(folder).as_posix(): path.read_text()
        for path in files
        if not {"_patcher", "__pycache__"} & set(path.parts)
    }
