"""Show of a command only what is known to be harmless, so that a log may hold it.

A list of the ways to spell a secret would always miss one. So every value is hidden unless
something vouches for it: its shape, or the flag or key of vLLM's that it stands under.
"""

import json
import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise

from patcher.engine.target import Target
from patcher.launch.command import SHELLS, script_index
from patcher.launch.flags import FlagNames, dashed, declared_names
from patcher.launch.invocation import PYTHON
from patcher.launch.wrappers import CHOOSERS, PLAIN_WRAPPERS, USER_WRAPPERS
from patcher.syntax.shell_tokens import Kind, ShellError, Token, tokens_of

HIDDEN = "***"

_KEYWORDS = {"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "!", "{", "}"}
_WORDS = {*SHELLS, *PLAIN_WRAPPERS, *USER_WRAPPERS, *CHOOSERS, *_KEYWORDS, "--", "-", ".", ""}
_WORDS |= {"env", "exec", "export", "cd", "source", "set", "pipefail", "for", "in", "[", "]", ">"}
_WORDS |= {"vllm", "serve", "ray", "start", "run", "pip", "install", "true", "false", "auto"}
_WORDS |= {"-O0", "-O1", "-O2", "-O3"}

_USUAL_NAMES = {"model", "served_model_name", "dtype", "kv_cache_dtype", "quantization", "host"}
_USUAL_NAMES |= {"max_model_len", "max_num_batched_tokens", "kv_cache_memory_bytes", "config"}
_USUAL_NAMES |= {"tool_call_parser", "reasoning_parser", "speculative_config", "method"}
"""These flags and keys are known without vLLM's source, which a fork may lay out in its own way."""

_OWN_VARIABLE = re.compile(
    r"(PYTHON|LD_LIBRARY_)?PATH|(CUDA|HIP)_VISIBLE_DEVICES|\w+_LOGGING_LEVEL"
)
_CONFIG_FILE = re.compile(r"vllm/(config(/\w+)?|engine/arg_utils|entrypoints/\w+/cli_args)\.py")
_FIELD = re.compile(r"^    (\w+): (bool\b(?! \| str))?", re.MULTILINE)
# vLLM takes any abbreviation of --api-key and --hf-token.
_SECRET_NAME = re.compile(
    r"key|token(?!s|izer)|secret|pass(?!_config)|pwd?\b|auth(?!or\b)|cred|cookie|salt|seed_phrase"
    r"|(\b|_)(pin|otp)(\b|_)|^ap(i(_ke?)?_?)?$|^hf_t(o(ke?)?)?$|(api|access|auth)_tokens",
    re.IGNORECASE,
)
_FREE_FORM = re.compile(r"extra|additional|kwargs|override|header|env")
"""Under a name with one of these words, vLLM takes keys of any meaning."""

_FLAG = re.compile(r"(--[A-Za-z][\w-]*|-[A-Za-z]{1,4})((?:\.[\w-]+)*\+?)(?:=(.*))?", re.DOTALL)
_ASSIGNMENT = re.compile(r"([A-Z_][A-Z\d_]*|[a-z_]+)=(?!=*$)(.*)", re.DOTALL)
_REFERENCE = r"\$(?:\w+|@|\{\w+(?:\[@\])?\})"
_NUMBER = re.compile(r"-?\d{1,5}(\.\d{1,4})?[kKmMgGs]?|\d{1,3}([,-]\d{1,3})+|(?i:true|false)")
_PATH = re.compile(
    rf"(~|\.\.?|{_REFERENCE}|(?=/.*/))/[a-z_.][a-z\d_.-]*(/[\w.*-]*)*|[\w-]+\.(py|sh|ya?ml)"
)
_PLAIN_TEXT = re.compile(rf"(?:[\w ./,+~-]|{_REFERENCE})*")
_ADDRESS = re.compile(r"([a-z][a-z\d+]*://)(.*@)?([\w.-]+(?::\d{1,5})?)([/?#].*)?", re.DOTALL)


class _Under(Enum):
    """What kind of name a value stands under."""

    OWN = auto()
    """A flag or a key of vLLM's that holds no secret."""
    UNKNOWN = auto()
    SECRET = auto()


@dataclass(frozen=True)
class Mask:
    names: FlagNames = field(default_factory=dict)
    fields: Collection[str] = ()
    """The fields of vLLM's configuration, which its flags and their keys are named after."""
    switches: Collection[str] = ()
    """The fields that are true or false. A word after their flag is not their value."""

    @classmethod
    def for_target(cls, target: Target) -> "Mask":
        found = []
        for path in filter(_CONFIG_FILE.fullmatch, target.files(target.package)):
            found += _FIELD.findall((target.read(path) or b"").decode(errors="replace"))
        switches = {name for name, is_switch in found if is_switch}
        return cls(declared_names(target), {name for name, _ in found}, switches)

    def command(self, words: Sequence[str]) -> list[str]:
        """Return a command with `***` in the place of all that may be a secret."""
        shown = list(self._words(words))
        if re.fullmatch(r"[\w./+-]+", words[0]):
            shown[0] = words[0]
        return shown

    def _words(self, words: Sequence[str]) -> Iterator[str]:
        scripts = set()
        under = _Under.UNKNOWN
        for index, word in enumerate(words):
            if offset := script_index(words[index:]):
                scripts.add(index + offset)
            before = words[index - 1] if index else ""
            flag = self._flag(word)
            is_first_value = _FLAG.fullmatch(before) and "=" not in before
            if index in scripts:
                yield self._script(word)
            elif under is _Under.SECRET and not self._ends_secret(word, bool(is_first_value)):
                yield word if re.fullmatch(_REFERENCE, word) else HIDDEN
                continue
            elif flag:
                name, keys, value = flag.groups()
                under = self._under_flag(name, keys)
                yield word if value is None else f"{name}{keys}={self._value(value, under)}"
                if value is None or under is _Under.SECRET:
                    continue
            elif assignment := _ASSIGNMENT.fullmatch(word):
                yield f"{assignment[1]}={self._variable(*assignment.groups())}"
            elif before == "serve" and "vllm" in os.path.basename(words[index - 2]):
                yield self._value(word, _Under.OWN)
            elif word in _WORDS or PYTHON.fullmatch(word) or re.fullmatch(r"vllm[.=][\w.=]+", word):
                yield word
            else:
                yield self._value(word, under)
            under = _Under.UNKNOWN

    def _flag(self, word: str) -> re.Match[str] | None:
        """Match a flag, but not a letter with a value attached, as in `-pPASSWORD`."""
        flag = _FLAG.fullmatch(word)
        if flag is None or flag[1].startswith("--") or len(flag[1]) == 2:
            return flag
        is_known = flag[1] in self.names or re.fullmatch(r"-([euxlcoarf]+|[tpd]p)", flag[1])
        return flag if is_known else None

    def _ends_secret(self, word: str, is_first_value: bool) -> bool:
        """Return whether a word after a secret's flag is the next flag. There may be many keys."""
        flag = self._flag(word)
        if flag is None:
            return False
        return self._is_own(self._field_of(flag[1])) or (not is_first_value and word[1] == "-")

    def _field_of(self, flag: str) -> str:
        return self.names.get(dashed(flag), flag).lstrip("-").replace("-", "_")

    def _is_own(self, name: str) -> bool:
        return name in _USUAL_NAMES or name in self.fields or dashed(f"--{name}") in self.names

    def _under_flag(self, flag: str, keys: str) -> _Under:
        name = self._field_of(flag)
        is_switch = name in self.switches or name.startswith(("no_", "enable_", "disable_"))
        if is_switch and not keys:
            return _Under.UNKNOWN
        under = self._under_key(_Under.OWN, name)
        for key in keys.removesuffix("+").split(".")[1:]:
            under = self._under_key(under, key.replace("-", "_"))
        return under

    def _under_key(self, outer: _Under, key: str) -> _Under:
        if outer is _Under.SECRET or _SECRET_NAME.search(key):
            return _Under.SECRET
        if self._is_own(key) and not _FREE_FORM.search(key):
            return outer
        return _Under.UNKNOWN

    def _variable(self, name: str, value: str) -> str:
        if _OWN_VARIABLE.fullmatch(name):
            return ":".join(self._value(part, _Under.OWN) for part in value.split(":"))
        return self._value(value, _Under.SECRET if _SECRET_NAME.search(name) else _Under.UNKNOWN)

    def _value(self, text: str, under: _Under) -> str:
        if re.fullmatch(_REFERENCE, text):
            return text
        if under is _Under.SECRET:
            return HIDDEN
        if _NUMBER.fullmatch(text) or _PATH.fullmatch(text) or os.path.exists(text):
            return text
        if under is _Under.OWN and _PLAIN_TEXT.fullmatch(text):
            return text
        if under is _Under.OWN and (address := _ADDRESS.fullmatch(text)):
            scheme, user, host, rest = address.groups()
            return f"{scheme}{HIDDEN + '@' if user else ''}{host}{'/' + HIDDEN if rest else ''}"
        try:
            data = json.loads(text, object_pairs_hook=_without_repeats)
            shown = self._data(data, under)
        except (ValueError, RecursionError):
            return HIDDEN
        if not isinstance(data, dict | list):
            return HIDDEN
        return text if shown == data else json.dumps(shown)

    def _data(self, data: object, under: _Under) -> object:
        """Return what may be shown of a JSON value."""
        if under is _Under.SECRET:
            return HIDDEN
        if isinstance(data, list):
            return [self._data(item, under) for item in data]
        if isinstance(data, dict):
            shown = {}
            for key, value in data.items():
                name = key if re.fullmatch(r"[a-z][a-z_]*|[a-z\d_]*_[a-z_]+", key) else HIDDEN
                shown[name] = self._data(value, self._under_key(under, key))
            return shown
        if isinstance(data, str):
            return self._value(data, under)
        return (
            data if under is _Under.OWN or data is None or _NUMBER.fullmatch(str(data)) else HIDDEN
        )

    def _script(self, script: str) -> str:
        """Return what may be shown of a shell script. Comments and here-documents are hidden."""
        try:
            tokens = tokens_of(script)
        except ShellError:
            return HIDDEN
        tokens.append(Token(Kind.OPERATOR, "", len(script)))
        shown: dict[Token, str] = {}
        command: list[Token] = []
        for before, token in pairwise([tokens[-1], *tokens]):
            if token.kind is Kind.OPERATOR:
                shown.update(zip(command, self._written_words(command), strict=True))
                command = []
            elif before.kind is Kind.REDIRECTION:
                under = _Under.SECRET if before.text == "<<<" else _Under.UNKNOWN
                shown[token] = self._value(_unquoted(token.text), under)
            elif token.kind is Kind.WORD:
                command.append(token)
        pieces = []
        position = 0
        for token in tokens:
            gap = script[position : token.start]
            pieces.append(re.sub(r"[^\s\\](.*\S)?", HIDDEN, gap, flags=re.DOTALL))
            pieces.append(shown.get(token, token.text))
            position = token.end
        return "".join(pieces)

    def _written_words(self, command: Sequence[Token]) -> Iterator[str]:
        """Yield what may be shown of each word of a script's command, which has its quotes."""
        words = [_unquoted(token.text) for token in command]
        for index, shown in enumerate(self._words(words)):
            is_program = all(word in _KEYWORDS or "=" in word for word in words[:index])
            if shown == words[index] or (is_program and shutil.which(words[index])):
                yield command[index].text
            else:
                yield shown if re.fullmatch(r"[\w./:@=*-]+", shown) else shlex.quote(shown)


def _unquoted(word: str) -> str:
    """Return a shell's word without its quotes. A `$(…)` stays as it is written."""
    try:
        return " ".join(shlex.split(word))
    except ValueError:
        return word


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """Return a JSON object. The first value of a repeated key would never be looked at."""
    if len(dict(pairs)) < len(pairs):
        raise ValueError
    return dict(pairs)
