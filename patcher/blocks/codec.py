"""Bytes to lines and back, losing nothing: not the encoding, a BOM, nor a missing last newline."""

import codecs
import io
import tokenize
from dataclasses import dataclass

from patcher.syntax.source import Lines, newline_of
from patcher.syntax.text import is_python, split_lines


@dataclass(frozen=True)
class Codec:
    encoding: str = "utf-8"
    final_newline: bool = True

    def encode(self, lines: Lines) -> bytes:
        """Raises UnicodeError for text that the file's encoding lacks."""
        text = "".join(lines)
        if not self.final_newline:
            text = text.removesuffix("\n").removesuffix("\r")
        return text.encode(self.encoding, "surrogateescape")


def decode(path: str, data: bytes) -> tuple[Lines, Codec]:
    encoding = "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
    try:
        declared = (
            tokenize.detect_encoding(io.BytesIO(data).readline)[0] if is_python(path) else encoding
        )
        text, encoding = data.decode(declared, "surrogateescape"), declared
    except (SyntaxError, LookupError, UnicodeError):
        text = data.decode(encoding, "surrogateescape")
    lines = split_lines(text)
    final_newline = not text or text.endswith(("\n", "\r"))
    if not final_newline:
        lines[-1] += newline_of(lines)
    return lines, Codec(encoding, final_newline)
