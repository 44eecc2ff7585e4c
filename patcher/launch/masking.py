"""Hide the keys and tokens of a command line, so that a log may show it."""

import re
from collections.abc import Sequence

# vLLM takes any abbreviation of --api-key and --hf-token.
_SECRET_FLAG = re.compile(r"--(?:ap(?:i(?:[-_](?:k(?:ey?)?)?)?)?|hf[-_]t(?:o(?:k(?:en?)?)?)?)")
_SECRET_NAME = r"(?i:(?:\w*_)?(?:(?:API)?KEYS?|TOKEN|SECRET|PASSWORD)(?:_\w*)?)"
_SHELL_WORD = r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|[^\s;&|"'\\])+"""
_GAP = r"(?:[ \t]|\\\n)+"
_SECRET_IN_SCRIPT = re.compile(
    rf"""((?<!\w){_SECRET_NAME}=|{_SECRET_FLAG.pattern}(?:=|["']?{_GAP}))"""
    rf"""(?:\$\([^)]*\)|{_SHELL_WORD}|["'].*)"""
)
_SECRET_DEFAULT = re.compile(rf"(\$\{{{_SECRET_NAME}:?[-=])[^}}]+")
_SECRET_IN_JSON = re.compile(rf'("{_SECRET_NAME}"\s*:\s*")(?:\\.|[^"\\])*')
_PASSWORD_IN_URL = re.compile(r"(://[^/\s:@]*:)[^/\s]+(?=@)")
_FURTHER_KEYS = re.compile(
    rf"""({_SECRET_FLAG.pattern}(?:=|["']?{_GAP})\*\*\*)(?:{_GAP}(?!--){_SHELL_WORD})+"""
)


def masked(command: Sequence[str]) -> list[str]:
    """Return the command with its keys and tokens hidden."""
    shown = []
    follows_secret_flag = False
    for word in command:
        name, equals, _ = word.partition("=")
        if word.startswith("--"):
            follows_secret_flag = bool(_SECRET_FLAG.fullmatch(name))
        elif follows_secret_flag:
            shown.append("***")
            continue
        if equals and (_SECRET_FLAG.fullmatch(name) or _is_secret_assignment(name, shown)):
            shown.append(f"{name}=***")
        else:
            # The word may be a script, with flags and assignments of its own.
            script = _SECRET_IN_SCRIPT.sub(r"\1***", _SECRET_DEFAULT.sub(r"\1***", word))
            script = _SECRET_IN_JSON.sub(r"\1***", _PASSWORD_IN_URL.sub(r"\1***", script))
            shown.append(_FURTHER_KEYS.sub(r"\1", script))
    return shown


def is_secret(name: str) -> bool:
    """Return whether a flag or a variable of this name holds a key or a token."""
    return bool(_SECRET_FLAG.fullmatch(name) or re.fullmatch(_SECRET_NAME, name))


def _is_secret_assignment(name: str, words_before: Sequence[str]) -> bool:
    """Return whether a word that starts with `name=` sets a secret, and is not a script."""
    is_script = bool(words_before) and bool(re.fullmatch(r"-[a-z]*c[a-z]*", words_before[-1]))
    return not is_script and bool(re.fullmatch(_SECRET_NAME, name))
