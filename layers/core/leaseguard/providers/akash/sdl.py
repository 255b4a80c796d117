"""Putting a job's mark and variables into its SDL, and leaving its meaning as it is."""

import re
import sys
from collections.abc import Iterator
from itertools import pairwise
from typing import TypeAlias

import yaml

from leaseguard.model.errors import BadInput
from leaseguard.model.job import MARKER
from leaseguard.providers.akash.account import GROUP_PREFIX

_MEMBER = "LEASEGUARD_MEMBER"
_MEMBER_NAME = re.compile("[A-Za-z0-9][A-Za-z0-9_-]{0,62}")
# The guard issues these for one launch, so a copy in the SDL is stale.
_ISSUED = {
    MARKER,
    "LEASEGUARD_API",
    "LEASEGUARD_BUDGET_USD",
    "LEASEGUARD_PATHS",
    "LEASEGUARD_POD_TOKEN",
    "LEASEGUARD_RESTORE",
    "LEASEGUARD_RUNPOD_ENDPOINT",
    "LEASEGUARD_RUNTIME_SECONDS",
}

_AGENT = "leaseguard-pod"
_LAUNCHERS = re.compile(r"(ba|da|a|k|z)?sh|env|tini|dumb-init|python[\d.]*")
_BEFORE_A_PROGRAM = re.compile(r"exec|nohup|setsid|sudo|then|else|do|\{|-.*|\w+=.*")

_MOST_DEPTH = 40
_MOST_SIZE = 600_000  # This is in characters, and no launch is so large without aliases.
_NODE_SIZE = 5
# YAML's versions disagree on whether some of these end a line, and forbid the rest.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]"
)


class _Word(str):
    """A scalar as text, since parsers disagree on what `on`, 010 and 1e3 are."""

    plain = False
    line = 0


_Node: TypeAlias = "_Word | list[_Node] | dict[_Word, _Node]"
_Mapping: TypeAlias = dict[_Word, _Node]


def prepare(sdl: str, job_id: str, env: dict[str, str]) -> str:
    """Names the placement after the job, so that a lost launch can be found on the chain.

    A member that `env` names is the only service, or else must be one of the services.
    """
    root = _read(sdl)
    _rename_placement(root, _Word(GROUP_PREFIX + job_id))
    members: set[str] = set()
    services, wanted = _children(root, "services"), env.get(_MEMBER)
    for name, service in services.items():
        entries = _env(name, service)
        own = [entry for entry in entries if _variable(entry) == _MEMBER]
        member, line = (own[-1].partition("=")[2], own[-1].line) if own else (name, name.line)
        if wanted and len(services) == 1 and wanted != member:
            member, own = wanted, []
        _claim(member, line, members)
        if env:
            added = {variable: value for variable, value in env.items() if variable != _MEMBER}
            added |= {} if own else {_MEMBER: member}
            stale = _ISSUED | added.keys()
            service[_Word("env")] = [
                *(entry for entry in entries if _variable(entry) not in stale),
                *(_Word(f"{variable}={value}") for variable, value in added.items()),
            ]
    if wanted and wanted not in members:
        raise BadInput(
            f"launch: akash.sdl has no service for the saved member {wanted}; add "
            f"{_MEMBER}={wanted} to the env of the service that needs its files"
        )
    return _write(root)


def bypassing(sdl: str) -> list[str]:
    """Returns the services whose `command` replaces the entrypoint and runs no agent."""
    names = []
    for name, service in _children(_read(sdl), "services").items():
        command, args = _words(_get(service, "command")), _words(_get(service, "args"))
        if command and not _runs_agent(command, args):
            names.append(str(name))
    return names


def _rename_placement(root: _Node, name: _Word) -> None:
    placements = _section(_section(root, "profiles"), "placement")
    if len(placements) != 1:
        raise BadInput("launch: akash.sdl must have exactly one placement")
    [old] = placements
    for service, placed in _children(root, "deployment").items():
        if list(placed) != [old]:
            raise _refused(
                "does not deploy a service to its one placement",
                service.line,
                "name that placement there, and no other",
            )
        placed[name] = placed.pop(old)
    placements[name] = placements.pop(old)


def _env(name: _Word, service: _Mapping) -> list[_Word]:
    listed = _get(service, "env")
    if listed is None:
        return []
    if not isinstance(listed, list) or len(entries := _words(listed)) != len(listed):
        raise _refused(
            "has a service whose `env` is not a list of text",
            name.line,
            'write each entry as - "NAME=value"',
        )
    return entries


def _variable(entry: str) -> str:
    return entry.partition("=")[0]


def _claim(member: str, line: int, members: set[str]) -> None:
    if not _MEMBER_NAME.fullmatch(member):
        raise _refused(
            "gives a service a name that its agent cannot use",
            line,
            f"set {_MEMBER} in its env to at most 63 letters, digits, _ and -, "
            "starting with a letter or digit",
        )
    if member in members:
        raise _refused(
            f"gives two services the same {_MEMBER}",
            line,
            "give each its own, or leave it out to use the service's name",
        )
    members.add(member)


def _runs_agent(command: list[_Word], args: list[_Word]) -> bool:
    if any(_program(word) == _AGENT for word in command):
        return True
    return bool(_LAUNCHERS.fullmatch(_program(command[0]))) and any(
        map(_script_runs_agent, [*command[1:], *args])
    )


def _script_runs_agent(script: str) -> bool:
    """A script that only downloads the agent, or names it in a comment, does not run it."""
    script = re.sub(r"(?<!\S)#.*", "", script).replace("\\\n", "")
    for step in re.split(r"[;&|()\n]", re.sub("[\"']", "", script)):
        words = step.split()
        if any((_program(word), after) == (_AGENT, "--") for word, after in pairwise(words)):
            return True
        programs = (_program(word) for word in words if not _BEFORE_A_PROGRAM.fullmatch(word))
        if next((each for each in programs if not _LAUNCHERS.fullmatch(each)), None) == _AGENT:
            return True
    return False


def _program(path: str) -> str:
    return path.rpartition("/")[2]


def _get(node: _Node, key: str) -> "_Node | None":
    found = node.get(_Word(key)) if isinstance(node, dict) else None
    if isinstance(found, _Word) and found.plain and found in ("", "~", "null", "Null", "NULL"):
        return None
    return found


def _words(node: "_Node | None") -> list[_Word]:
    listed = node if isinstance(node, list) else [node]
    return [each for each in listed if isinstance(each, _Word)]


def _section(node: _Node, key: str) -> _Mapping:
    if not isinstance(found := _get(node, key), dict):
        raise BadInput(f"launch: akash.sdl has no `{key}` section; give the whole SDL")
    return found


def _children(root: _Node, key: str) -> dict[_Word, _Mapping]:
    children = {}
    for name, child in _section(root, key).items():
        if not isinstance(child, dict):
            raise _refused(
                f"has an entry of `{key}` with no settings", name.line, "indent them below it"
            )
        children[name] = child
    return children


def _refused(cause: str, line: int, fix: str) -> BadInput:
    """A line number stands for the place, because the SDL's own words may be secrets."""
    return BadInput(f"launch: akash.sdl {cause}, at line {line}; {fix}")


def _read(sdl: str) -> _Node:
    """Writes out aliases and merge keys, so that a change in one place shows in no other."""
    # Console's parser also ends the last line, and that newline shows in a block of text.
    text = re.sub("\r\n?", "\n", sdl.removeprefix("\ufeff")).removesuffix("\n") + "\n"
    if unsafe := _UNSAFE.search(text):
        raise _refused(
            "has a control character or an invisible separator",
            text.count("\n", 0, unsafe.start()) + 1,
            "remove it, or write it as an escape in double quotes",
        )
    events = _expanded(text)
    try:
        first = next(events, None)
        root = _node(first, events, 0) if first else {}
        if second := next(events, None):
            raise _refused("has a second document", _line(second), "remove the `---` before it")
        _refuse_ambiguity(text)
    except yaml.YAMLError as error:
        raise _invalid(error) from None
    return root


def _invalid(error: yaml.YAMLError) -> BadInput:
    """The parser's own message would quote the SDL."""
    mark, problem = getattr(error, "problem_mark", None), str(getattr(error, "problem", ""))
    fix = "check the quotes and brackets, and indent with spaces, not tabs"
    if "escape" in problem:
        fix = "in double quotes, double each backslash and write an emoji as it is"
    elif "nesting" in problem:
        fix = "it is nested too deep, so flatten it"
    return _refused("is not valid YAML", mark.line + 1 if mark else 1, fix)


def _refuse_ambiguity(text: str) -> None:
    """Refuses the forms that Console's parser and ours are known to read in different ways."""
    for before, token in pairwise(yaml.scan(text, Loader=yaml.CSafeLoader)):
        end = token.end_mark.index
        source = text[token.start_mark.index : end]
        following, line = text[end : end + 1], token.start_mark.line + 1
        if isinstance(token, yaml.AnchorToken | yaml.AliasToken):
            if following not in " \t\n,]}":
                raise _refused("has a sign in an anchor's name", line, "put a space before it")
        elif isinstance(token, yaml.KeyToken | yaml.ValueToken):
            after_quotes = source == ":" and getattr(before, "style", None)
            if source and following not in " \t\n" and not after_quotes:
                raise _refused("has a word that starts with ? or :", line, "quote it")
        elif source.startswith('"') and re.search(r"\\\n[ \t]*\n", source.replace("\\\\", "_")):
            raise _refused("has a blank line after a \\ in quotes", line, "write it as \\n")


def _expanded(text: str) -> Iterator[yaml.Event]:
    """Yields the events of the nodes, with each alias replaced by the events of its anchor."""
    seen: list[yaml.Event] = []
    starts: dict[str | None, int] = {}
    ends: dict[int, int] = {}
    unclosed: list[int] = []
    size = 0
    # Like Console's parser, libyaml takes a tab between words; PyYAML's own parser does not.
    for event in yaml.parse(text, Loader=yaml.CSafeLoader):
        here, events = len(seen), [event]
        if isinstance(event, yaml.AliasEvent):
            if (start := starts.get(event.anchor, -1)) not in ends:
                raise _refused(
                    "has an alias with no finished anchor before it",
                    _line(event),
                    "move the anchor up, or quote text that starts with *",
                )
            events = seen[start : ends[start]]
        elif isinstance(event, yaml.ScalarEvent):
            starts[event.anchor], ends[here] = here, here + 1
        elif isinstance(event, yaml.CollectionStartEvent):
            starts[event.anchor] = here
            unclosed.append(here)
        elif isinstance(event, yaml.CollectionEndEvent):
            ends[unclosed.pop()] = here + 1
        else:
            continue
        size += sum(_NODE_SIZE + len(getattr(each, "value", "")) for each in events)
        if size > _MOST_SIZE:
            raise _refused(
                "is too large once its aliases are written out", _line(event), "repeat less"
            )
        seen += events
        yield from events


def _node(event: yaml.Event, events: Iterator[yaml.Event], depth: int) -> _Node:
    if depth > _MOST_DEPTH:
        raise _refused(f"is nested over {_MOST_DEPTH} deep", _line(event), "flatten it")
    tag = getattr(event, "tag", None)
    if isinstance(event, yaml.ScalarEvent) and tag in (None, "tag:yaml.org,2002:str"):
        word = _Word(event.value)
        word.plain, word.line = not (event.style or tag), _line(event)
        return word
    if tag:
        raise _refused("has a YAML tag", _line(event), "remove it, or quote text that has a !")
    items = []
    while not isinstance(inner := next(events), yaml.CollectionEndEvent):
        items.append(_node(inner, events, depth + 1))
    return items if isinstance(event, yaml.SequenceStartEvent) else _mapping(items, _line(event))


def _mapping(items: list[_Node], line: int) -> _Mapping:
    own: _Mapping = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if not isinstance(key, _Word):
            raise _refused("has a key that is not text", line, "quote text that has { or [")
        if key in own:
            raise _refused("repeats a key", key.line, "keep one of the two")
        own[key] = value
    if merge := next((key for key in own if key.plain and key == "<<"), None):
        sources = own.pop(merge)
        for source in sources if isinstance(sources, list) else [sources]:
            if not isinstance(source, dict):
                raise _refused("merges what is not a mapping", merge.line, "give `<<` mappings")
            own |= {key: value for key, value in source.items() if key not in own}
    return own


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


def _write(root: _Node) -> str:
    start = [yaml.StreamStartEvent(), yaml.DocumentStartEvent()]
    events = [*start, *_events(root), yaml.DocumentEndEvent(), yaml.StreamEndEvent()]
    # No line is folded, since that can put a newline into a script.
    return str(yaml.emit(events, width=sys.maxsize, allow_unicode=True))


def _events(node: _Node) -> Iterator[yaml.Event]:
    if isinstance(node, dict):
        yield yaml.MappingStartEvent(None, None, True, flow_style=False)
        for key, value in node.items():
            yield from _events(key)
            yield from _events(value)
        yield yaml.MappingEndEvent()
    elif isinstance(node, list):
        yield yaml.SequenceStartEvent(None, None, True, flow_style=False)
        for item in node:
            yield from _events(item)
        yield yaml.SequenceEndEvent()
    else:
        yield yaml.ScalarEvent(None, None, (node.plain, True), str(node), style=_style(node))


def _style(word: _Word) -> str | None:
    """Only a plain word can be a number, a boolean or null, so each stays plain or not."""
    if not word.replace("\n", "").isprintable():
        return '"'
    if "\n" in word.strip("\n"):
        return "|"
    return None if word.plain else '"'
