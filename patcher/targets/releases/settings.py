"""Where pip and uv are set to find packages, read without running either."""

import configparser
import hashlib
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from patcher.errors import CannotRun
from patcher.targets.network import Network, redact

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PYPI = "https://pypi.org/simple"

_Options = dict[str, str]
"""Settings under pip's names, spelled as in a pip.conf: a list is words with space between."""

_PIP_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url"}
_UV_VARIABLES = {
    "UV_FIND_LINKS": "find-links",
    "UV_INSECURE_HOST": "trusted-host",
    "UV_HTTP_TIMEOUT": "timeout",
    "UV_HTTP_RETRIES": "retries",
    "SSL_CLIENT_CERT": "client-cert",
}


@dataclass(frozen=True)
class Settings:
    """Where packages are, and how to get there. URLs may hold secrets, so the repr has none."""

    indexes: tuple[str, ...] = field(repr=False)
    """Extra indexes, then the main one: of two that have a version, the earlier serves it."""
    find_links: tuple[str, ...] = field(repr=False)
    network: Network

    def digest(self) -> str:
        """Return a name for this list of places, which does not change with their logins."""
        places = self.shown_places().replace("***@", "")
        return hashlib.sha256(places.encode()).hexdigest()[:16]

    def shown_places(self) -> str:
        """Return the places that are searched, fit to print."""
        urls = (*self.find_links, *self.indexes)
        return ", ".join(map(redact, urls)) or "no index (pip or uv is set to no-index)"


def read_settings(project: str) -> Settings:
    """Return both tools' settings. Variables outrank files, pip outranks uv, and lists join."""
    pip_variables, uv_variables = _pip_variables(), _uv_variables()
    pip_files, uv_files = _options_of_pip_files(), _options_of_uv_files(project)
    options = uv_files | pip_files | uv_variables | pip_variables

    def words(key: str) -> tuple[str, ...]:
        pip_words = (pip_files | pip_variables).get(key, "").split()
        uv_words = (uv_files | uv_variables).get(key, "").split()
        return tuple(dict.fromkeys(pip_words + uv_words))

    indexes = [*words("extra-index-url"), options.get("index-url", PYPI)]
    if _is_on(options.get("no-index")):
        indexes = []
    return Settings(
        indexes=tuple(dict.fromkeys(map(_as_url, indexes))),
        find_links=tuple(map(_as_url, words("find-links"))),
        network=Network(
            proxy=options.get("proxy"),
            cert=options.get("cert") or _variable("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
            client_cert=options.get("client-cert"),
            trusted_hosts=words("trusted-host"),
            timeout=_number(options, "timeout", 15) or 15,
            retries=int(_number(options, "retries", 3)),
        ),
    )


def checked_url(url: str, subject: str) -> str:
    """Return a URL if it is one that wheels can be read from. `subject` starts the error."""
    with suppress(ValueError):
        parts = urlsplit(url)
        is_web = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if is_web or parts.scheme == "file":
            return url
    raise CannotRun(
        f"{subject} {redact(url)}, which is not a valid http, https or "
        "file URL. Correct it; special characters in a password must be percent-encoded."
    )


def _variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _is_on(switch: str | None) -> bool:
    return (switch or "").lower() in ("1", "true", "yes", "on")


def _number(options: _Options, key: str, default: float) -> float:
    text = options.get(key, str(default))
    if not re.fullmatch(r"\d+(\.\d*)?", text):
        raise CannotRun(f"pip's or uv's {key} setting is {text!r}. Set it to a number.")
    return float(text)


def _as_url(location: str) -> str:
    if location.startswith(("/", ".", "~")) or not re.search("[:@]", location):
        return Path(os.path.expanduser(location)).absolute().as_uri()
    return checked_url(location, "pip or uv is set to the index")


def _config_folders() -> list[Path]:
    """Return the system's folders and then the user's, which outranks them."""
    system = (_variable("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    user = _variable("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return [*map(Path, system), Path(user)]


def _pip_options(pairs: Mapping[str, str]) -> _Options:
    options = {}
    for spelling, value in pairs.items():
        key = spelling.lower().replace("_", "-").lstrip("-")
        if value:
            options[_PIP_ALIASES.get(key, key)] = value.strip()
    return options


def _pip_variables() -> _Options:
    variables = {}
    for name, value in os.environ.items():
        if name.startswith("PIP_"):
            variables[name.removeprefix("PIP_")] = value
    return _pip_options(variables)


def _pip_paths() -> Iterator[Path]:
    """Yield pip's files. A later one outranks an earlier one."""
    chosen = _variable("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return
    *system, user = _config_folders()
    for folder in system:
        yield folder / "pip/pip.conf"
    yield Path("/etc/pip.conf")
    if not (chosen and os.path.exists(chosen)):
        yield Path(os.path.expanduser("~/.pip/pip.conf"))
        yield Path(os.path.expanduser("~/Library/Application Support/pip/pip.conf"))
        yield user / "pip/pip.conf"
    yield Path(sys.prefix, "pip.conf")
    if chosen:
        yield Path(chosen)


def _options_of_pip_files() -> _Options:
    sections: dict[str, _Options] = {"global": {}, "install": {}}
    for path in _pip_paths():
        parser = configparser.RawConfigParser()
        try:
            parser.read(path, encoding="utf-8")
        except (configparser.Error, UnicodeError):
            # The parser's own message quotes the line, which may hold a password.
            raise CannotRun(f"pip's configuration {path} does not parse. Correct it.") from None
        for name in sections.keys() & parser.sections():
            sections[name] |= _pip_options(parser[name])
    return sections["global"] | sections["install"]


def _uv_variables() -> _Options:
    def urls(*names: str) -> str:
        found = []
        for name in names:
            for word in os.environ.get(name, "").split():
                if named := re.fullmatch(r"([\w.-]+)=(.*)", word):
                    word = _with_uv_login(named[1], named[2])
                found.append(word)
        return " ".join(found)

    options = {key: os.environ.get(name, "") for name, key in _UV_VARIABLES.items()}
    options["find-links"] = options["find-links"].replace(",", " ")
    options["index-url"] = urls("UV_DEFAULT_INDEX") or urls("UV_INDEX_URL")
    options["extra-index-url"] = urls("UV_INDEX", "UV_EXTRA_INDEX_URL")
    return {key: value for key, value in options.items() if value}


def _with_uv_login(name: str | None, url: str) -> str:
    """Add the credentials that uv's variables give to a named index."""
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", name or "").upper()
    login = [os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD")]
    if not any(login) or "@" in url:
        return url
    return url.replace("://", "://" + ":".join(quote(part, safe="") for part in login) + "@", 1)


def _uv_paths() -> list[Path]:
    """Return uv's files. A later one outranks an earlier one."""
    if chosen := _variable("UV_CONFIG_FILE"):
        return [Path(chosen)]
    if _is_on(_variable("UV_NO_CONFIG")):
        return []
    paths = [Path("/etc/uv/uv.toml")]
    for folder in _config_folders():
        paths.append(folder / "uv/uv.toml")
    for folder in Path.cwd(), *Path.cwd().parents:
        for project in folder / "uv.toml", folder / "pyproject.toml":
            if _uv_table(project):
                return [*paths, project]
    return paths


def _uv_table(path: Path) -> dict[str, Any]:
    """Return uv's settings in a file, as TOML gives them."""
    shared = path.name == "pyproject.toml"
    try:
        table: dict[str, Any] = tomllib.loads(path.read_text(encoding="utf-8"))
        if shared:
            return dict(table.get("tool", {}).get("uv", {}))
        return table
    except OSError:
        return {}
    except (ValueError, AttributeError, TypeError) as error:
        if shared:  # uv too passes over a broken pyproject.toml
            return {}
        raise CannotRun(f"uv's configuration {path} does not parse: {error}.") from error


def _options_of_uv_files(project: str) -> _Options:
    options: _Options = {}
    for path in _uv_paths():
        try:
            higher = _uv_options(_uv_table(path), path.parent, project)
        except (KeyError, AttributeError, TypeError):
            raise CannotRun(
                f"uv's configuration {path} has a malformed index. Correct it."
            ) from None
        for key in higher.keys() & options.keys() - {"index-url", "no-index"}:
            higher[key] += f" {options[key]}"
        options |= higher
    return options


def _uv_options(table: dict[str, Any], folder: Path, project: str) -> _Options:
    """Return one file's settings. An explicit index counts only if `project` is pinned to it."""

    def url(location: str, name: str | None = None) -> str:
        if "://" in location:
            return _with_uv_login(name, location)
        return (folder / location).absolute().as_uri()

    table = table | table.get("pip", {})
    main = ""
    if "index-url" in table:
        main = url(table["index-url"])
    extra: list[str] = []
    flat = list(map(url, table.get("find-links", [])))
    sources = table.get("sources", {}).get(project, [])
    if not isinstance(sources, list):
        sources = [sources]
    pinned = {source.get("index") for source in sources}
    for index in table.get("index", []):
        if index.get("explicit") and index.get("name") not in pinned:
            continue
        location = url(index["url"], index.get("name"))
        if index.get("format") == "flat":
            flat.append(location)
        elif index.get("default"):
            main = location
        else:
            extra.append(location)
    options = {
        "index-url": main,
        "extra-index-url": " ".join([*extra, *map(url, table.get("extra-index-url", []))]),
        "find-links": " ".join(flat),
        "trusted-host": " ".join(table.get("allow-insecure-host", [])),
        "no-index": str(table.get("no-index", "")),
    }
    return {key: value for key, value in options.items() if value}
