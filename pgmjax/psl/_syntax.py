"""Text to syntax trees, with errors that name the line, the column and what was expected."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken
from lark.lark import PostLex

from .._errors import InputError

MAX_NESTING = 50

_DESCRIPTIONS = {
    "$END": "the end",
    "CARDINALITY": "a cardinality",
    "COMPARISON": "a comparison such as '!='",
    "CONSTANT": "a quoted constant",
    "EXPONENT": "'^2'",
    "FUNCTION": "@Min or @Max",
    "NAME": "a name",
    "NUMBER": "a number",
    "RELATION": "'<=', '>=', '='",
    "WEIGHT": "a weight such as '1.0:'",
    "_AND": "'&'",
    "_DOT": "the '.' that ends a hard rule",
    "_IMPLIED_BY": "'<-'",
    "_IMPLIES": "'->'",
    "_NOT": "'!'",
    "_OR": "'|'",
}


@dataclass(frozen=True)
class Source:
    """Rule text, and a name for where it came from."""

    text: str
    origin: str = ""

    def place(self, line: int) -> str:
        return f"{self.origin}, line {line}" if self.origin else f"line {line}"

    def error(self, where: Tree | Token, message: str) -> InputError:
        position = where.meta if isinstance(where, Tree) else where
        return self.error_at(position.line or 1, position.column or 1, message)

    def error_at(self, line: int, column: int, message: str) -> InputError:
        skipped = max(column - 70, 0)
        excerpt = self.text.split("\n")[line - 1].replace("\t", " ")[skipped : skipped + 110]
        pointer = "^".rjust(column - skipped)
        return InputError(f"{self.place(line)}, column {column}: {message}\n  {excerpt}\n  {pointer}")

    def spelling(self, tree: Tree) -> str:
        """A tree's text on one line, without comments."""
        text = self.text[tree.meta.start_pos : tree.meta.end_pos]
        pieces, end = [], 0
        for token in _parser().lex(text):
            start = token.start_pos or 0
            if start >= end and token.end_pos != start:
                pieces += [" " * (start > end), token]
                end = token.end_pos or 0
        return "".join(pieces)

    def parse(self) -> list[Tree]:
        """One tree for each rule."""
        try:
            rules = _parser().parse(self.text).children
        except _TooDeep as error:
            raise self.error(error.args[0], f"brackets nest more than {MAX_NESTING} deep") from None
        except UnexpectedInput as error:
            raise self._syntax_error(error) from None
        return rules  # pyright: ignore[reportReturnType]

    def _syntax_error(self, error: UnexpectedInput) -> InputError:
        line, column = error.line, error.column
        if not isinstance(error, UnexpectedToken):
            found = repr(self.text[error.pos_in_stream or 0])
            if found in ('"\'"', "'\"'"):
                return self.error_at(
                    line, column, "expected a closing quote, and no escape but \\\\ \\' \\\" \\t \\n \\r"
                )
            accepted = _accepted_after(self.text[: error.pos_in_stream])
        elif error.token.type == "$END":
            found, accepted = "the end of the text", error.accepts
            line, column = error.token.end_line or line, error.token.end_column or column
        else:
            found, accepted = repr(str(error.token)), error.accepts
        expected = sorted(
            _DESCRIPTIONS.get(name) or f"'{_parser().get_terminal(name).pattern.value}'" for name in accepted
        )
        choices = " or ".join(filter(None, [", ".join(expected[:-1]), expected[-1]]))
        return self.error_at(line, column, f"expected {choices}; found {found}")


def _accepted_after(prefix: str) -> set[str]:
    parser = _parser().parse_interactive(prefix)
    parser.exhaust_lexer()
    return parser.accepts()


class _TooDeep(Exception):
    pass


class _ImplicitProducts(PostLex):
    """Puts the missing `*` into `0.5 P(X)`.

    Rules have no separator, so the same two tokens also end `1: Q(X) = 0.5` and begin a hard rule on the
    next line. One token of lookahead cannot tell these apart; the rest of the rule can.
    """

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        tokens, failure = [], None
        try:
            tokens.extend(stream)
        except UnexpectedInput as error:  # held back, so that the first mistake is the one reported
            failure = error
        names_seen, openings, weighted, after_coefficient = 0, [], False, False
        for index, token in enumerate(tokens):
            if (
                token.type == "NAME"
                and after_coefficient
                and not (weighted and _begins_hard_rule(tokens, index))
            ):
                yield Token("TIMES", "*", token.start_pos, token.line, token.column, end_pos=token.start_pos)
            yield token
            names_seen += token.type == "NAME"
            weighted = token.type == "WEIGHT" or (weighted and token.type not in ("_DOT", "EXPONENT"))
            after_coefficient = token.type in ("NUMBER", "CARDINALITY")
            if token.type in ("_LPAR", "_LSQB"):
                openings.append(names_seen)
            elif token.type in ("_RPAR", "_RSQB") and openings:
                after_coefficient = openings.pop() == names_seen and tokens[index - 1].type != "CONSTANT"
            if len(openings) > MAX_NESTING:
                raise _TooDeep(token)
        if failure:
            raise failure


def _begins_hard_rule(tokens: list[Token], index: int) -> bool:
    if tokens[index].line == tokens[index - 1].line:
        return False
    ends = (
        tokens[i].type for i in range(index, len(tokens)) if tokens[i].type in ("_DOT", "WEIGHT", "EXPONENT")
    )
    return next(ends, None) == "_DOT"


@cache
def _parser() -> Lark:
    grammar = files("pgmjax.psl").joinpath("rules.lark").read_text()
    return Lark(grammar, parser="lalr", lexer="basic", postlex=_ImplicitProducts(), propagate_positions=True)
