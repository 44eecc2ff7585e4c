"""A program as it will be started, and the packages that it imports if it is a Python."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from patcher.errors import CannotRun
from patcher.syntax.shell_words import best_guess

PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_PYTHON_OPTION = re.compile(r"-([bBdEiIOPqRsSuvx]*)(?:([cmWX])(.*))?", re.DOTALL)
_TIMEOUT_SECONDS = 60
_ANSWER = "patcher-answer:"
# Under -c the import path starts with "", unless an option such as -I or -P forbids that.
_QUESTION = f"""
import sys
has_first = sys.path[:1] == [""]
del sys.path[:has_first]
import importlib.util, json, os
sys.path[:0] = sys.argv[1:2] if has_first else []
specs = dict((name, importlib.util.find_spec(name)) for name in sys.argv[2:])
files = dict((n, os.path.abspath(s.origin)) for n, s in specs.items() if s and s.origin)
print("\\n{_ANSWER}" + json.dumps(files))
"""


@dataclass(frozen=True)
class Invocation:
    """A program with its arguments, and the folder and variables that it starts with."""

    words: tuple[str, ...]
    folder: str
    environ: Mapping[str, str]
    certain: bool = True
    """This is false if something on the way could start another Python than the one it seems to."""
    chooser: str = ""
    """This names what picks the Python or its path where that cannot be followed, as `uv` does."""
    is_guess: bool = False
    """This is true if nothing in the command names a Python, so that PATH has to stand in."""
    document: str = ""
    """This is the here-document that it reads."""
    scripts: tuple[str, ...] = ()
    """These are the files of shell scripts that have been followed to get here."""

    @property
    def program(self) -> str:
        """Return the name of the program, without its folder."""
        if not self.words:
            return ""
        return os.path.basename(self.words[0])

    @property
    def is_ray_start(self) -> bool:
        """Return whether this starts a node of Ray, whose workers import vLLM but take no flags."""
        for index, word in enumerate(self.words[:2]):
            if os.path.basename(word) == "ray":
                return "start" in self.words[index + 1 :]
        return False

    @property
    def place(self) -> tuple[str | None, ...]:
        """Return what decides where a Python imports from."""
        options, _ = self.python_arguments()
        variables = map(self.environ.get, ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE"))
        return self.python, self.first_on_path, *options, *variables

    @property
    def python(self) -> str | None:
        """Return the path of the program if it is a Python."""
        if not PYTHON.fullmatch(self.program):
            return None
        return self.which(self.words[0])

    def which(self, program: str) -> str | None:
        """Return the file that a program's name stands for."""
        if "/" in program:
            return shutil.which(os.path.join(self.folder, program))
        folders = [os.path.join(self.folder, path) for path in os.get_exec_path(self.environ)]
        return shutil.which(program, path=os.pathsep.join(folders))

    def imported_folders(self, packages: Iterable[str]) -> dict[str, str]:
        """Ask the Python where it finds each package, without importing any."""
        python = self.python
        if python is None:
            return {}
        options, _ = self.python_arguments()
        command = [python, *options, "-B", "-c", _QUESTION, self.first_on_path, *packages]
        failure = f"Cannot ask {python} what the server would import"
        try:
            answer = subprocess.run(
                command,
                cwd=self.folder,
                env={name: best_guess(value) for name, value in self.environ.items()},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT_SECONDS,
            )
        except OSError as error:
            raise CannotRun(f"{failure}: {error.strerror}. Check the command.") from error
        except subprocess.TimeoutExpired as error:
            raise CannotRun(f"{failure}: no answer in {_TIMEOUT_SECONDS} s.") from error
        # Start-up hooks may print too.
        for line in os.fsdecode(answer.stdout).splitlines():
            if line.startswith(_ANSWER):
                files = json.loads(line.removeprefix(_ANSWER))
                return {name: file.removesuffix("/__init__.py") for name, file in files.items()}
        raise CannotRun(f"{failure}: it did not answer as a Python would. Check that it starts.")

    @property
    def first_on_path(self) -> str:
        """Return the folder that the Python searches first: its script's, or the working one."""
        _, entry = self.python_arguments()
        if "/" not in entry:
            return self.folder
        return os.path.dirname(os.path.realpath(entry))

    def python_arguments(self) -> tuple[list[str], str]:
        """Return the Python's options that affect imports, and its module or its script's path."""
        options: list[str] = []
        words = iter(self.words[1:])
        for word in words:
            match = _PYTHON_OPTION.fullmatch(word)
            if match is None:
                return options, os.path.join(self.folder, word)
            switches, option, value = match.groups()
            options += [f"-{switch}" for switch in switches if switch in "EIPsS"]
            if option and not value:
                value = next(words, "")
            if option == "m":
                return options, value
            if option == "c":
                break
        return options, ""

    def runs(self, package: str) -> bool:
        """Return whether this is a Python that runs the package's command or one of its modules."""
        if not PYTHON.fullmatch(self.program):
            return False
        _, entry = self.python_arguments()
        return os.path.basename(entry).split(".")[0] == package

    def unclear(self, chooser: str = "") -> "Invocation":
        """Return the same invocation, after something that could not be followed."""
        return replace(self, certain=False, chooser=self.chooser or chooser)

    def running(self, words: Iterable[str]) -> "Invocation":
        """Return the invocation of another program from the same place."""
        return replace(self, words=tuple(words))

    def setting(self, name: str, value: str) -> "Invocation":
        return replace(self, environ={**self.environ, name: value})
