"""Meta-paths: sequences of node types and relations, with their parser."""

import re
from collections.abc import Collection
from typing import Literal, NamedTuple

from ..common.errors import NotFoundError, UsageError, format_choices
from ..graph.network import Network
from ..graph.nodes import WORD

MAX_STEPS = 16

_TYPE = re.compile(r'\s*(?:"(?P<quoted>[^":]*[^":\s])\s*"|(?P<unquoted>[^-\[\]"<>:]*[^-\[\]"<>:\s]))\s*')
_SEPARATOR = re.compile(r"-(?:\s*\[(?P<relation>[^\[\]]*)\]\s*-)?")
_SYNTAX_HINT = "write it as author-paper-author or paper-[cites>]-paper-[<cites]-paper"

type Direction = Literal["out", "in", "both"]
_REVERSED: dict[Direction, Direction] = {"out": "in", "in": "out", "both": "both"}


class Step(NamedTuple):
    """One hop from the type `source` to the type `target`, over `relation` or, if that is `None`, any relation."""

    source: str
    target: str
    relation: str | None = None
    direction: Direction = "both"

    def reversed(self) -> Step:
        """Return the step from `target` to `source` over the same edges."""
        return Step(self.target, self.source, self.relation, _REVERSED[self.direction])


class MetaPath(NamedTuple):
    """A sequence of steps, with the options for counting its path instances.

    >>> path = MetaPath.parse("Paper-[cites>]-paper-[<cites]-paper")
    >>> str(path), str(path.get_half())
    ('paper-[cites>]-paper-[<cites]-paper', 'paper-[cites>]-paper')
    >>> str(MetaPath.parse("APA", types=["author", "paper"]))
    'author-paper-author'
    """

    steps: tuple[Step, ...]
    weighted: bool = True
    """If false, each pair of nodes that a step connects counts as 1."""
    max_degree: int | None = None
    """Paths through an intermediate node of higher degree are skipped."""

    @classmethod
    def parse(cls, text: str, types: Collection[str] = ()) -> MetaPath:
        """Parse `text`, expanding initials against `types`. Raises `UsageError` if it is malformed or ambiguous."""
        text = text.strip()
        if is_initials(text):
            names = [_expand_initial(text, letter, types) for letter in text.lower()]
            return cls(tuple(map(Step, names, names[1:], strict=False)))
        source, position = _parse_type(text, 0)
        steps: list[Step] = []
        while position < len(text):
            separator = _SEPARATOR.match(text, position)
            if separator is None:
                raise _make_syntax_error(text, position, "a '-'")
            target, position = _parse_type(text, separator.end())
            steps.append(_parse_step(text, source, target, separator["relation"]))
            source = target
            if len(steps) > MAX_STEPS:
                raise UsageError(f"the meta-path {text[:60]!r}… has more than {MAX_STEPS} steps, the limit")
        if not steps:
            raise UsageError(f"the meta-path {text[:60]!r} has no step; {_SYNTAX_HINT}")
        return cls(tuple(steps))

    def __str__(self) -> str:
        tokens = [_quote_type(self.steps[0].source)]
        for step in self.steps:
            if step.relation is not None:
                tokens.append(f"[{'<' * (step.direction == 'in')}{step.relation}{'>' * (step.direction == 'out')}]")
            tokens.append(_quote_type(step.target))
        return "-".join(tokens)

    @property
    def types(self) -> list[str]:
        return [self.steps[0].source, *(step.target for step in self.steps)]

    @property
    def is_round_trip(self) -> bool:
        """Whether the path is symmetric, with a node type in the middle."""
        return len(self.steps) % 2 == 0 and self.reversed() == self

    def reversed(self) -> MetaPath:
        """Return the path from the last type to the first."""
        return self._replace(steps=tuple(step.reversed() for step in reversed(self.steps)))

    def get_half(self, measure: str = "PathSim") -> MetaPath:
        """Return the first half of a round trip. For any other path, raise a `UsageError` that names `measure`."""
        if not self.is_round_trip:
            round_trip = self._replace(steps=self.steps + self.reversed().steps)
            raise UsageError(f"{measure} needs a round-trip path, and {self} is not one; {round_trip} is")
        return self._replace(steps=self.steps[: len(self.steps) // 2])

    def list_missing(self, network: Network) -> list[str]:
        """Return a message for each type or relation of this path that `network` lacks."""
        types, relations = [*network.nodes.get_type_counts(), WORD], network.edges.get_relation_counts()
        step_relations = dict.fromkeys(step.relation for step in self.steps if step.relation is not None)
        required = [("type", name, types) for name in dict.fromkeys(self.types)]
        required += [("relation", name, relations) for name in step_relations]
        return [
            f"no {kind} {name!r}; {format_choices(name, valid)}" for kind, name, valid in required if name not in valid
        ]

    def validate_against(self, network: Network) -> None:
        """Raise `NotFoundError` if `network` lacks a type or relation of this path."""
        if missing := self.list_missing(network):
            raise NotFoundError(f"{self}: the network has {missing[0]}")


def is_initials(text: str) -> bool:
    """Return whether `text` abbreviates a path with one letter per type, like `APVPA`."""
    return text.isalpha() and 1 < len(text) <= MAX_STEPS + 1 and (text.isupper() or text == text[::-1])


def _expand_initial(text: str, letter: str, types: Collection[str]) -> str:
    matches = sorted(name for name in types if name.startswith(letter))
    if not matches and WORD.startswith(letter):
        return WORD
    if len(matches) != 1:
        problem = f"could be {' or '.join(matches)}" if matches else f"matches no type; {format_choices(letter, types)}"
        raise UsageError(f"in the meta-path {text}, {letter.upper()} {problem}. Write the path in full")
    return matches[0]


def _parse_type(text: str, position: int) -> tuple[str, int]:
    match = _TYPE.match(text, position)
    if match is None:
        raise _make_syntax_error(text, position, "a type")
    return (match["quoted"] or match["unquoted"]).strip().lower(), match.end()


def _parse_step(text: str, source: str, target: str, bracket: str | None) -> Step:
    if source == target == WORD or (bracket is not None and WORD in (source, target)):
        raise UsageError(f"in the meta-path {text!r}: words link only to the nodes that use them, by no relation")
    if bracket is None:
        return Step(source, target)
    bracket = bracket.strip().lower()
    is_incoming, is_outgoing = bracket.startswith("<"), bracket.endswith(">")
    relation = bracket.removeprefix("<").removesuffix(">").strip()
    if not relation:
        raise UsageError(f"in the meta-path {text!r}, a pair of brackets names no relation; {_SYNTAX_HINT}")
    return Step(source, target, relation, "both" if is_incoming == is_outgoing else "in" if is_incoming else "out")


def _quote_type(name: str) -> str:
    return f'"{name}"' if re.search(r"[-\[\]<>]", name) else name


def _make_syntax_error(text: str, position: int, expected: str) -> UsageError:
    return UsageError(f"the meta-path {text[:200]!r} needs {expected} at character {position + 1}; {_SYNTAX_HINT}")
