"""Read a shell script as a tree of commands, without running it."""

from dataclasses import dataclass

from patcher.syntax.shell_tokens import Kind, ShellError, Token, tokens_of

_SEPARATORS = (";", "&", "\n")
_ENDS_OF_A_CASE = (";;", ";&", ";;&", "esac")
_CLOSERS = (*_ENDS_OF_A_CASE, ")", "}", "then", "elif", "else", "fi", "do", "done")


@dataclass(frozen=True)
class Redirection:
    operator: str
    target: str
    """This is the word after the operator, as it is written."""
    document: str = ""

    @property
    def writes(self) -> bool:
        return ">" in self.operator and not self.operator.endswith("&")


@dataclass(frozen=True)
class Command:
    """A simple command. Its words are as they are written, with quotes and variables."""

    words: tuple[str, ...]
    redirections: tuple[Redirection, ...] = ()


@dataclass(frozen=True)
class Subshell:
    """Parentheses, or one part of a pipeline. What it sets does not last."""

    body: "Script"


@dataclass(frozen=True)
class Choice:
    """An `if`, a `case`, a `while`, or what follows `&&` or `||`. One of the branches runs."""

    branches: tuple["Script", ...]
    keyword: str = ""
    """This is `if`, `while` or `case`. The condition of the first two is the node before."""
    links: tuple[tuple[str, "Script"], ...] = ()
    """These are the `&&` and `||` from here on, each with the pipeline after it."""


@dataclass(frozen=True)
class Loop:
    """A `for` loop."""

    name: str
    values: tuple[str, ...]
    body: "Script"


@dataclass(frozen=True)
class Function:
    name: str
    body: "Script"


Node = Command | Subshell | Choice | Loop | Function
Script = tuple[Node, ...]


def parse(script: str) -> Script:
    """Return a script's tree. Raise ShellError if it has none."""
    parser = _Parser(tokens_of(script))
    try:
        nodes = parser.sequence()
    except RecursionError:
        raise ShellError("it is nested too deeply") from None
    if parser.next:
        raise ShellError(f"a {parser.next!r} is out of place")
    return nodes


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self._rest = tokens[::-1]

    @property
    def next(self) -> str:
        """Return the text of the next token, or "" at the end."""
        return self._rest[-1].text if self._rest else ""

    def sequence(self) -> Script:
        """Read commands, up to the end or to a word that closes a block."""
        nodes: list[Node] = []
        self._skip(*_SEPARATORS)
        while self.next and self.next not in _CLOSERS:
            nodes += self._chain()
            self._skip(*_SEPARATORS)
        return tuple(nodes)

    def _chain(self) -> Script:
        """Read pipelines that `&&` and `||` join."""
        first = self._pipeline()
        links = []
        while self.next in ("&&", "||"):
            operator = self._take().text
            self._skip("\n")
            links.append((operator, self._pipeline()))
        rest: Script = ()
        for index in reversed(range(len(links))):
            rest = (Choice(((*links[index][1], *rest), ()), links=tuple(links[index:])),)
        return (*first, *rest)

    def _pipeline(self) -> Script:
        """Read a pipeline. A `!` before it becomes a command after it."""
        if self._accept("!"):
            return (*self._pipeline(), Command(("!",)))
        parts = [self._command()]
        while self.next in ("|", "|&"):
            self._take()
            self._skip("\n")
            parts.append(self._command())
        if len(parts) == 1:
            return parts[0]
        return tuple(map(Subshell, parts))

    def _command(self) -> Script:
        nodes = self._compound()
        if nodes is None:
            return (self._simple(),)
        # A block's redirections count as a command of their own, with no words.
        if self._is_next(Kind.REDIRECTION):
            return (*nodes, self._simple())
        return nodes

    def _compound(self) -> Script | None:
        """Read a block, if one starts here."""
        if self._accept("("):
            return (Subshell(self._until(")")),)
        if self._accept("{"):
            return self._until("}")
        if self._accept("if"):
            return self._if()
        if self._accept("while") or self._accept("until"):
            return (*self._until("do"), Choice((self._until("done"), ()), "while"))
        if self._accept("for") or self._accept("select"):
            return (self._for(),)
        if self._accept("case"):
            return (self._case(),)
        if self._accept("function") or [token.text for token in self._rest[-3:-1]] == [")", "("]:
            name = self._take().text
            if self._accept("("):
                self._accept(")")
            self._skip("\n")
            return (Function(name, self._command()),)
        return None

    def _if(self) -> Script:
        condition = self._until("then")
        taken = self.sequence()
        if self._accept("elif"):
            other = self._if()
        else:
            self._accept("else")
            other = self._until("fi")
        return (*condition, Choice((taken, other), "if"))

    def _for(self) -> Loop:
        name = self._take().text
        self._skip("\n")
        values = ['"$@"']
        if self._accept("in"):
            values = []
            while self._is_next(Kind.WORD):
                values.append(self._take().text)
        self._until("do")
        return Loop(name, tuple(values), self._until("done"))

    def _case(self) -> Choice:
        self._take()
        self._skip("\n", "in")
        branches: list[Script] = [()]
        while not self._accept("esac"):
            while self._take().text != ")":
                pass
            branches.insert(-1, self.sequence())
            self._skip("\n", ";;", ";&", ";;&")
        return Choice(tuple(branches), "case")

    def _simple(self) -> Command:
        words = []
        redirections = []
        # Between [[ and ]], operators are part of the test.
        if self.next == "[[":
            while self.next != "]]":
                words.append(self._take().text)
        while self._is_next(Kind.WORD) or self._is_next(Kind.REDIRECTION):
            token = self._take()
            if token.kind is Kind.WORD:
                words.append(token.text)
            else:
                redirections.append(Redirection(token.text, self._take().text, token.document))
        if not words and not redirections:
            raise ShellError(f"a command is missing before {self.next or 'the end'!r}")
        return Command(tuple(words), tuple(redirections))

    def _until(self, closer: str) -> Script:
        nodes = self.sequence()
        if not self._accept(closer):
            raise ShellError(f"a {closer!r} is missing")
        return nodes

    def _is_next(self, kind: Kind) -> bool:
        return bool(self._rest) and self._rest[-1].kind is kind

    def _take(self) -> Token:
        if not self._rest:
            raise ShellError("it ends too soon")
        return self._rest.pop()

    def _accept(self, text: str) -> bool:
        """Take the next token if it is this one."""
        is_next = self.next == text
        if is_next:
            self._take()
        return is_next

    def _skip(self, *texts: str) -> None:
        while self.next in texts:
            self._take()
