"""Syntax trees to rules: the shapes that PSL accepts, and where our reading differs from its own."""

import math
from collections.abc import Iterator
from itertools import pairwise, takewhile
from typing import Any

import numpy as np
from lark import Token, Tree

from .._errors import warn
from ._rules import (
    Arithmetic,
    Atom,
    Cardinality,
    Clause,
    Coefficient,
    Comparison,
    Condition,
    Connective,
    Constant,
    Not,
    Operation,
    Rule,
    Summand,
    Term,
    Variable,
    evaluate,
    leaves,
    unquote,
    variables,
)
from ._syntax import Source

_COMPARISONS = {"==": "=", "!=": "!=", "~=": "!=", "-": "!=", "%": "<", "^": "<"}
_OPERATIONS = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "@Min": np.minimum,
    "@Max": np.maximum,
}

MAX_ATOMS = 200
"""Each atom is a table in one join, and planning a join takes cubic time."""

Node = Tree[Any]


def parse_rules(text: str, origin: str = "") -> list[Rule]:
    source = Source(text, origin)
    return [_RuleReader(source, tree).rule() for tree in source.parse()]


class _RuleReader:
    def __init__(self, source: Source, tree: Node):
        self.source, self.tree, self.error = source, tree, source.error
        self.summed: list[str] = []
        self.differences: list[str] = []  # ways in which PSL reads this rule otherwise

    def rule(self) -> Rule:
        children: list[Any] = self.tree.children
        weight, formula, exponent, *filters = (
            children if self.tree.data == "weighted" else (None, children[0], None, *children[1:])
        )
        if exponent not in (None, "^1", "^2"):
            raise self.error(exponent, "expected '^1' or '^2'")
        if formula.data != "relation" and filters:
            raise self.error(filters[0], "only an arithmetic rule with a sum can have a filter")
        try:
            meaning = (
                self.arithmetic(formula, filters) if formula.data == "relation" else self.clause(formula)
            )
        except RecursionError:
            raise self.error(formula, "this rule nests too deeply") from None
        if len(meaning.atoms) > MAX_ATOMS:
            raise self.error(
                formula, f"a rule can have {MAX_ATOMS} atoms at most; a sum such as P(+X) counts as one"
            )
        rule = Rule(
            weight=None if weight is None else self.weight(weight),
            squared=exponent == "^2",
            formula=meaning,
            formula_text=self.source.spelling(formula),
            filter_text=" ".join(map(self.source.spelling, filters)),
            place=self.source.place(self.tree.meta.line),
        )
        for difference in dict.fromkeys(self.differences):
            warn(f"PSL's answer may differ for {rule.label}: {difference}")
        return rule

    def weight(self, token: Token) -> float:
        weight = float(token.rstrip(":"))
        if not 0 <= weight < math.inf:
            raise self.error(token, f"a weight must be finite and not negative; found {token.rstrip(':')}")
        return abs(weight)

    def term(self, node: Node | Token) -> Term:
        if isinstance(node, Tree):
            return Variable(str(node.children[1]), summed=True)
        if node.type == "CONSTANT":
            return Constant(unquote(node))
        if node.startswith("_"):
            raise self.error(node, "expected a variable, which begins with a letter; there is no wildcard")
        return Variable(str(node))

    def leaf(self, node: Node) -> Atom | Comparison:
        first, *rest = node.children
        if node.data == "atom":
            return Atom(str(first).upper(), tuple(map(self.term, rest)))
        return Comparison(_COMPARISONS[str(rest[0])], (self.term(first), self.term(rest[1])))

    # Logic

    def literal(self, node: Node, negated: bool = False) -> Atom | Comparison | Not:
        while node.data in ("group", "negation"):
            negated ^= node.data == "negation"
            node = node.children[0]
        if node.data in ("conjunction", "disjunction"):
            raise self.error(
                node,
                f"expected one literal, not a {node.data}: '&' belongs in the body of an implication, "
                "'|' in its head, and neither under '!'",
            )
        if node.data not in ("atom", "comparison"):
            raise self.error(node, "expected an atom; an arithmetic rule needs '<=', '>=' or '='")
        leaf = self.leaf(node)
        if isinstance(leaf, Atom) and leaf.summed:
            raise self.error(node, "a summation variable can only appear in an arithmetic expression")
        return Not(leaf) if negated else leaf

    def clause(self, node: Node) -> Clause:
        sides = {"implies": node.children, "implied_by": node.children[::-1]}
        body, head = sides.get(node.data, (None, node))
        literals = (
            [self.literal(part, negated=True) for part in _members(body, "conjunction")] if body else []
        )
        literals += [self.literal(part) for part in _members(head, "disjunction")]
        negated, plain, conditions = [], [], []
        for literal in dict.fromkeys(literals):
            match literal:
                case Not(Atom() as atom):
                    negated.append(atom)
                case Atom():
                    plain.append(literal)
                case Not(comparison):
                    conditions.append(comparison)
                case Comparison():
                    conditions.append(Not(literal))
        if not variables(*literals):
            raise self.error(node, "a logical rule needs a variable; write a ground rule as arithmetic")
        if unbound := [name for name in variables(*literals) if name not in variables(*negated)]:
            raise self.error(
                node,
                f"nothing binds the variable {unbound[0]}: it must appear in an atom that is "
                "plain in the body or negated in the head (a positive prior is written `1: P(X) = 1`)",
            )
        return Clause(tuple(negated), tuple(plain), tuple(conditions))

    def condition(self, node: Node) -> Condition:
        node = _ungrouped(node)
        if node.data == "disjunction":
            self.differences.append(
                "it copies the rule for each branch of an 'or', where pgmjax sums over the union"
            )
            return Connective("OR", tuple(map(self.condition, node.children)))
        if node.data == "conjunction":
            return Connective("AND", tuple(map(self.condition, node.children)))
        return self.literal(node)

    # Arithmetic

    def arithmetic(self, node: Node, filters: list[Node]) -> Arithmetic:
        left, relation, right = node.children
        atoms = node.find_data("atom")
        self.summed = [name for atom in atoms for name in self.leaf(atom).summed]  # pyright: ignore
        summands, constants, conditions = [], [], []
        for sign, part in (*self.signed_terms(left, 1.0), *self.signed_terms(right, -1.0)):
            factor = _ungrouped(part.children[-1]) if part.data == "product" else part
            if factor.data == "comparison" and not any(part.find_data("atom")):
                conditions.append(self.leaf(factor))
            elif _is_coefficient(part):
                constants.append(Operation(np.multiply, sign, self.coefficient(part)))
            else:
                summands.append(self.summand(part, sign))
        if not summands:
            raise self.error(node, "an arithmetic rule needs an atom")
        ordinary = variables(*(atom for _, atom in summands))
        for name in self.summed:
            if self.summed.count(name) > 1 or name in ordinary:
                raise self.error(node, f"the summation variable {name} can appear only once")
        if unbound := [name for name in variables(*conditions) if name not in ordinary]:
            raise self.error(
                node, f"the compared variable {unbound[0]} is not an ordinary variable of an atom"
            )
        conditions_by_variable = dict(self.filter(tree, ordinary) for tree in filters)
        return Arithmetic(
            tuple(summands), tuple(constants), str(relation), tuple(conditions), conditions_by_variable
        )

    def filter(self, node: Node, ordinary: list[str]) -> tuple[str, Condition]:
        name, condition = str(node.children[0]), self.condition(node.children[1])
        if name not in self.summed:
            raise self.error(node, f"a filter needs a summation variable, and there is no +{name}")
        for leaf in leaves(condition):
            if unknown := [other for other in variables(leaf) if other not in (name, *ordinary)]:
                raise self.error(
                    node, f"this filter can use {name} and the rule's ordinary variables, not {unknown[0]}"
                )
        return name, condition

    def signed_terms(self, node: Node, sign: float) -> Iterator[tuple[float, Node]]:
        node = _ungrouped(node)
        if node.data != "sum":
            yield sign, node
            return
        terms = list(zip(["+", *map(str, node.children[1::2])], node.children[::2], strict=True))
        # Constants at the front of a sum are added up just as we add them.
        leading = len(list(takewhile(lambda term: _is_coefficient(term[1]), terms)))
        if any(
            _psl_merges(operator, term, following)
            for (operator, term), (_, following) in pairwise(terms[max(leading - 1, 0) :])
        ):
            self.differences.append(_PRECEDENCE)
        for operator, term in terms:
            yield from self.signed_terms(term, -sign if operator == "-" else sign)

    def summand(self, node: Node, sign: float) -> Summand:
        parts = node.children if node.data == "product" else [node]
        coefficient, atom, divisors = sign, None, 0
        for operator, factor in zip(["*", *map(str, parts[1::2])], parts[::2], strict=True):
            if not _is_coefficient(factor):
                if atom or operator == "/" or _ungrouped(factor).data != "atom":
                    raise self.error(factor, "expected a term of the form `coefficient * Atom / coefficient`")
                atom = self.leaf(_ungrouped(factor))
            elif atom and operator == "*" and not divisors:
                raise self.error(factor, "expected the coefficient before its atom")
            else:
                divisors += atom is not None
                coefficient = self.operation(operator, coefficient, factor)
        if divisors > 1:
            self.differences.append(_PRECEDENCE)
        assert isinstance(atom, Atom)
        return Summand(coefficient, atom)

    def coefficient(self, node: Node) -> Coefficient:
        node = _ungrouped(node)
        first, *rest = node.children
        if node.data == "number":
            return self.finite(float(f"{first or ''}{rest[0]}"), node)
        if node.data == "cardinality":
            name = str(first).strip("|").strip()
            if name not in self.summed:
                raise self.error(node, f"|{name}| needs a summation variable, and there is no +{name}")
            return Cardinality(name)
        if node.data == "function":
            if not _is_coefficient(node):
                raise self.error(node, f"{first} takes coefficients, not atoms")
            return self.operation(str(first), self.coefficient(rest[0]), rest[1])
        if node.data not in ("sum", "product"):
            raise self.error(node, "expected a coefficient")
        result = self.coefficient(first)
        for operator, operand in zip(rest[::2], rest[1::2], strict=True):
            result = self.operation(str(operator), result, operand)
        return result

    def operation(self, operator: str, left: Coefficient, operand: Node) -> Coefficient:
        right = self.coefficient(operand)
        if operator == "/" and right == 0:
            raise self.error(operand, "division by zero")
        result = Operation(_OPERATIONS[operator], left, right)
        if isinstance(left, float) and isinstance(right, float):
            return self.finite(float(evaluate(result, len)), operand)
        return result

    def finite(self, number: float, node: Node) -> float:
        if not math.isfinite(number):
            raise self.error(node, "expected a finite number")
        return number


_PRECEDENCE = "it pulls neighbouring constants into a coefficient, where pgmjax uses ordinary precedence"


def _psl_merges(operator: str, term: Node, following: Node) -> bool:
    """Whether PSL takes two neighbouring terms of a sum as one coefficient, and so changes the meaning."""
    if _is_coefficient(following):
        if _is_coefficient(term):
            return operator == "-"
        return term.data == "product" and _is_coefficient(term.children[-1])
    return _is_coefficient(term) and following.data == "product" and _is_coefficient(following.children[0])


def _is_coefficient(node: Node) -> bool:
    return not any(tree.data in ("atom", "comparison") for tree in node.iter_subtrees_topdown())


def _ungrouped(node: Node) -> Node:
    while node.data == "group":
        node = node.children[0]
    return node


def _members(node: Node, connective: str) -> Iterator[Node]:
    node = _ungrouped(node)
    if node.data != connective:
        yield node
        return
    for child in node.children:
        yield from _members(child, connective)
