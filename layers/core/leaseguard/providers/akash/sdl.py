"""Putting a job's mark and variables into its SDL, and leaving every other word as it is."""

import yaml

from leaseguard.model.errors import BadInput
from leaseguard.model.job import GROUP_PREFIX

_TEXT = "tag:yaml.org,2002:str"


def prepare(sdl: str, job_id: str, env: dict[str, str]) -> str:
    """Its placement becomes the group's name on the chain, by which a lost launch is found."""
    # Nodes, not values: loading and dumping would turn `on` into true and 010 into 8.
    try:
        root = yaml.compose(sdl, Loader=yaml.SafeLoader) or _text("")
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)  # its message would quote the SDL's secrets
        raise BadInput(
            f"launch: akash.sdl is not valid YAML, at line {mark.line + 1 if mark else 1}"
        ) from None
    placements = _mapping(_mapping(root, "profiles"), "placement").value
    if len(placements) != 1:
        raise BadInput("launch: akash.sdl must have exactly one placement")
    for placed in (placements, *(each.value for each in _children(root, "deployment"))):
        placed[:] = [(_text(GROUP_PREFIX + job_id), value) for _, value in placed]
    for service in _children(root, "services"):
        if any(key.value == "<<" for key, _ in service.value):
            raise BadInput("launch: akash.sdl merges keys into a service; write them out")
        old = [value for key, value in service.value if key.value == "env"]
        kept = [
            entry
            for listed in old
            if isinstance(listed, yaml.SequenceNode)
            for entry in listed.value
            if not str(entry.value).startswith(tuple(f"{variable}=" for variable in env))
        ]
        added = [_text(f"{variable}={value}") for variable, value in env.items()]
        service.value = [pair for pair in service.value if pair[0].value != "env"]
        service.value.append(
            (_text("env"), yaml.SequenceNode("tag:yaml.org,2002:seq", kept + added))
        )
    return str(yaml.serialize(root))


def _mapping(node: yaml.Node | None, key: str) -> yaml.MappingNode:
    pairs = node.value if isinstance(node, yaml.MappingNode) else []
    found = next((value for name, value in pairs if name.value == key), None)
    if not isinstance(found, yaml.MappingNode):
        raise BadInput(f"launch: akash.sdl has no `{key}` section; give the whole SDL")
    return found


def _children(root: yaml.Node | None, key: str) -> list[yaml.MappingNode]:
    section = _mapping(root, key)
    return [_mapping(section, name.value) for name, _ in section.value]


def _text(value: str) -> yaml.ScalarNode:
    return yaml.ScalarNode(_TEXT, value)
