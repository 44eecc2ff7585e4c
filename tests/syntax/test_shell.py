"""Reading shell scripts, held to what bash does."""

import random
import subprocess
from contextlib import suppress

import pytest

from patcher.syntax.shell import Choice, Command, Subshell, parse
from patcher.syntax.shell_tokens import ShellError
from patcher.syntax.shell_words import fields_of, is_unknown


def commands_in(nodes, is_conditional=False):
    """Yield each simple command, and whether it is in a branch, a loop or a function."""
    for node in nodes:
        if isinstance(node, Command):
            yield node, is_conditional
        elif isinstance(node, Choice):
            for branch in node.branches:
                yield from commands_in(branch, True)
        else:
            yield from commands_in(node.body, is_conditional or not isinstance(node, Subshell))


@pytest.mark.parametrize(
    "words",
    [
        r"""a\ b 'c $A' "d $A \" \x" '' "" x\
y""",
        '$A "$A" x$A $UNSET "$UNSET" ~/x a#b # comment',
        '"$@" $@ "$*" "x$1" "${@:2}" $3',
        '"${LIST[@]}" $LIST "${LIST[*]}" "${NONE[@]}" ${LIST[@]+"${LIST[@]}"}',
        '${UNSET:-a b} "${A:-x}" ${EMPTY-x} ${EMPTY:-"y"} ${A:+--a "$A"} ${UNSET:+no}',
        '${NEW:=made} $NEW "${HOME%/*}" "${A:?missing}"',
    ],
)
def test_words_expand_as_in_bash(words):
    variables = {"A": "1 2", "EMPTY": "", "HOME": "/h/me", "LIST": ("p q", "r"), "@": ("s t", "u")}
    setup = "A='1 2' EMPTY= HOME=/h/me LIST=('p q' r); set -- 's t' u"
    script = f"{setup}; printf '%s\\n' {words}"
    expected = subprocess.check_output(["bash", "-c", script], text=True).splitlines()
    (command,) = parse(words)
    assert [field for word in command.words for field in fields_of(word, variables)] == expected


@pytest.mark.parametrize("word", ['$(cat "a )")', '"`date`"', "${A/x/y}", "$((1 + 2))", "$$"])
def test_what_cannot_be_expanded_is_marked(word):
    (field,) = fields_of(word, {})
    assert is_unknown(field)


def test_commands_are_found_in_every_block():
    script = """
    a 2>&1 | b > out; c && d || e  # not this
    if f; then g; elif h; then i; else j; fi
    for x in 1 2; do k; done < in
    case $x in (no|not) l;; *) m; esac
    name() { n; }
    (o) & [[ -n $x && $y < z ]]
    p <<-'END' ; q
    not this's
\tEND
    while r; do s; done
    """
    found = [pair for pair in commands_in(parse(script)) if pair[0].words]
    commands = [command for command, _ in found]
    assert "".join(command.words[0] for command in commands) == "abcdefghijklmno[[pqrs"
    conditional = [command.words[0] for command, is_conditional in found if is_conditional]
    assert "".join(conditional) == "deghijklmns"
    assert commands[-4].redirections[0].document == "    not this's\n"


@pytest.mark.parametrize("script", ["a 'b", "a $(b", "if a; then b", "a )", "a &&", "( " * 5000])
def test_a_broken_script_is_an_error(script):
    with pytest.raises(ShellError):
        parse(script)


def test_no_text_gives_another_error():
    pieces = "a $ $A ${ } $( ( ) ' \" ` \\ ; && | < << > if then fi for in do done case esac # :- @"
    generator = random.Random(1)
    for _ in range(5000):
        chosen = generator.choices([*pieces.split(), " ", " ", "\n"], k=generator.randint(1, 12))
        with suppress(ShellError):
            for command, _ in commands_in(parse("".join(chosen))):
                for word in command.words:
                    assert isinstance(fields_of(word, {}), list)
