"""The pages of `--help`: the commands in groups, and each command with its examples.

They are laid out here, because typer's own layout shows Python's types and varies by its version.
"""

from typing import TYPE_CHECKING

from typer.core import TyperArgument, TyperCommand, TyperGroup

if TYPE_CHECKING:
    from typer._click import Context, HelpFormatter

GROUPS = {
    "Patch an install": ("apply", "check", "accept", "diff", "revert", "export"),
    "Find and write patches": ("list", "show", "edit", "save", "new", "test"),
    "Move to another release": ("rebase", "matrix", "cache"),
    "Serve": ("run", "watch"),
}

EXAMPLES = {
    "patcher": {
        "On a laptop: see what would change, with no vLLM installed": (
            "apply --dry-run --target vllm==0.31.0"
        ),
        "In a Dockerfile's RUN step: patch the installed vLLM": "apply",
        "In CI: fail if a patch does not fit the base image": "check --target Dockerfile",
    },
    "apply": {
        "Apply the default patches and yours": "apply",
        "See what one patch would change in a release": (
            "apply mamba-seed-fix --dry-run --target vllm==0.31.0"
        ),
        "Apply an opt-in patch, with a parameter": (
            "apply queue-spin-wait --set queue-spin-wait.milliseconds=2"
        ),
    },
    "check": {
        "Do the patches fit this release?": "check --target vllm==0.31.0",
        "Do they fit the Dockerfile's base image?": "check --target Dockerfile",
        "Are they all in place in the installed vLLM?": "check --applied",
    },
    "accept": {
        "Say that a patch is right here, in spite of a doubt": (
            "accept my-fix --why 'the second site is for ROCm'"
        ),
        "Say that this nightly has the fix": "accept my-fix --upstream --target Dockerfile",
    },
    "diff": {"Show what one patch has changed": "diff mamba-seed-fix"},
    "revert": {
        "Take every patch out": "revert",
        "See what taking one out would change": "revert mamba-seed-fix --dry-run",
    },
    "export": {
        "Write a file that patches this release, where patcher is not installed": (
            "export patch_vllm.py --target vllm==0.31.0"
        ),
    },
    "list": {"List the patches that a configuration can select": "list --config qwen.toml"},
    "show": {"Show a built-in patch": "show memory-cap"},
    "edit": {
        "Write a new patch, or change one": "edit my-fix --target vllm==0.31.0",
        "After a bump: open the first patch that needs you": "edit",
    },
    "save": {
        "Make the patch give what patcher-edit/ holds": "save",
        "Save a new patch as a diff": "save --diff",
    },
    "new": {
        "Turn your edits of the installed files into patches/my-fix": "new my-fix --apply",
        "Turn a diff into anchors, with no vLLM installed": (
            "new my-fix --from-diff fix.diff --base vllm==0.31.0"
        ),
    },
    "test": {
        "Do the patches work in the installed vLLM, and are they needed?": "test",
        "Try one on a release that is not installed": (
            "test mamba-seed-fix --target vllm==0.32.0 --python ~/vllm-venv"
        ),
    },
    "rebase": {
        "See what a newer release does to the patches": "rebase --target vllm==0.32.0",
        "Save those that can be mended": "rebase --target vllm==0.32.0 --write",
    },
    "matrix": {
        "Try the patches on the three newest releases": "matrix 'vllm>=0.25' --newest 3",
        "Find where one patch stops being needed": "matrix 'vllm>=0.30' --patch mamba-seed-fix",
    },
    "cache": {
        "Show what is cached": "cache list",
        "Remove old releases": "cache clear 'vllm<0.25'",
    },
    "run": {
        "See what would be patched and started": "run --dry-run -- vllm serve MODEL",
        "Start it, and kill it before the host runs out of memory": (
            "run --min-available 4G -- vllm serve MODEL"
        ),
    },
    "watch": {
        "Watch a llama.cpp router, and never unload one model": "watch --keep MODEL",
        "See what would be done about a vLLM": "watch --url http://localhost:8000 --once --dry-run",
    },
}
"""For each page of help, what each example does and its arguments."""


class Program(TyperGroup):
    """The program as a whole, whose help lists the commands in groups."""

    def format_help(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        formatter.write_usage("patcher", "COMMAND [OPTIONS]")
        self.format_help_text(ctx, formatter)
        _write_examples("patcher", formatter)
        width = max(map(len, self.commands))
        for title, names in GROUPS.items():
            rows = []
            for name in names:
                summary = self.commands[name].get_short_help_str(limit=200)
                rows.append((name.ljust(width), summary))
            _write_section(title, rows, formatter)
        _write_options(self, ctx, formatter)
        formatter.write_paragraph()
        formatter.write_text("`patcher COMMAND --help` has a command's options and examples.")


class Command(TyperCommand):
    """One command, whose help starts with examples."""

    def format_help(self, ctx: "Context", formatter: "HelpFormatter") -> None:
        usage = ["[OPTIONS]"]
        rows = []
        for argument in self.params:
            if isinstance(argument, TyperArgument):
                usage.append(_in_usage(argument))
                rows.append((str(argument.metavar), argument.help or ""))
        if self.name == "run":
            usage.insert(1, "--")
        formatter.write_usage(ctx.command_path, " ".join(usage))
        self.format_help_text(ctx, formatter)
        _write_examples(str(self.name), formatter)
        _write_section("Arguments", rows, formatter)
        _write_options(self, ctx, formatter)


def _in_usage(argument: TyperArgument) -> str:
    name = str(argument.metavar)
    if not argument.required:
        name = f"[{name}]"
    if argument.nargs != 1:
        name += "..."
    return name


def _write_examples(page: str, formatter: "HelpFormatter") -> None:
    with formatter.section("Examples"):
        for purpose, arguments in EXAMPLES[page].items():
            formatter.write(f"  # {purpose}\n  patcher {arguments}\n")


def _write_options(command: Program | Command, ctx: "Context", formatter: "HelpFormatter") -> None:
    rows = []
    for parameter in command.get_params(ctx):
        row = parameter.get_help_record(ctx)
        if row and not isinstance(parameter, TyperArgument):
            names, text = row
            # Older typers escape `[default: …]` for rich, even where rich does not print it.
            rows.append((names, text.replace("\\[", "[")))
    _write_section("Options", rows, formatter)


def _write_section(title: str, rows: list[tuple[str, str]], formatter: "HelpFormatter") -> None:
    if rows:
        with formatter.section(title):
            formatter.write_dl(rows)
