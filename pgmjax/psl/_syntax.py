"""Text to syntax trees, with errors that name the line, the column and what was expected."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from itertools import takewhile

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
            _DESCRIPTIONS.get(name) or f"'{_parser().get_terminal(name).pattern.value}'"
            for name in accepted - {"SIGN"}
        )
        choices = " or ".join(filter(None, [", ".join(expected[:-1]), expected[-1]]))
        return self.error_at(line, column, f"expected {choices}; found {found}")


def _accepted_after(prefix: str) -> set[str]:
    parser = _parser().parse_interactive(prefix)
    parser.exhaust_lexer()
    return parser.accepts()


class _TooDeep(Exception):
    pass


class _Disambiguator(PostLex):
    """Settles what one token of lookahead cannot, because rules have no separator.

    `0.5 P(X)` is a product, and gets its missing `*`, unless the number ends a weighted rule and the atom
    begins a hard one on the next line. Likewise `-1` may continue a rule or begin one.
    """

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        tokens, failure = [], None
        try:
            tokens.extend(stream)
        except UnexpectedInput as error:  # held back, so that the first mistake is the one reported
            failure = error
        names_seen, openings, after_coefficient = 0, [], False
        weighted = may_end = False  # in a weighted rule; and past its connective or relation
        for index, token in enumerate(tokens):
            if (
                token.type == "NAME"
                and after_coefficient
                and not (may_end and _begins_hard_rule(tokens, index))
            ):
                yield Token("TIMES", "*", token.start_pos, token.line, token.column, end_pos=token.start_pos)
            is_sign = token.type == "MINUS" and may_end and _begins_relation(tokens, index)
            yield token.update(type="SIGN") if is_sign else token
            if is_sign or token.type in _RULE_MARKS:
                weighted, may_end = token.type == "WEIGHT", False
            may_end |= weighted and token.type in ("RELATION", "_IMPLIES", "_IMPLIED_BY", "_NOT")
            names_seen += token.type == "NAME"
            after_coefficient = token.type in ("NUMBER", "CARDINALITY")
            if token.type in ("_LPAR", "_LSQB"):
                openings.append(names_seen)
            elif token.type in ("_RPAR", "_RSQB") and openings:
                after_coefficient = openings.pop() == names_seen and tokens[index - 1].type != "CONSTANT"
            if len(openings) > MAX_NESTING:
                raise _TooDeep(token)
        if failure:
            raise failure


_RULE_MARKS = ("WEIGHT", "EXPONENT", "_DOT")


def _following(tokens: list[Token], index: int) -> Iterator[Token]:
    """The tokens from here on, if this one begins a line."""
    if tokens[index].line != tokens[index - 1].line:
        yield from (tokens[i] for i in range(index, len(tokens)))


def _begins_hard_rule(tokens: list[Token], index: int) -> bool:
    return (
        next((token.type for token in _following(tokens, index) if token.type in _RULE_MARKS), None) == "_DOT"
    )


def _begins_relation(tokens: list[Token], index: int) -> bool:
    line = takewhile(lambda token: token.line == tokens[index].line, _following(tokens, index))
    return (
        next((token.type for token in line if token.type in ("RELATION", *_RULE_MARKS)), None) == "RELATION"
    )


@cache
def _parser() -> Lark:
    grammar = files("pgmjax.psl").joinpath("rules.lark").read_text()
    return Lark(grammar, parser="lalr", lexer="basic", postlex=_Disambiguator(), propagate_positions=True)
