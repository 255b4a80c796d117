"""Commands that are imported only when they are run, since all of them take half a second."""

import functools
import importlib
import importlib.util
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any, ClassVar

import typer
import typer.main
from typer.core import TyperCommand, TyperGroup


class Group:
    """A command with subcommands. Each command is given as "module:function"."""

    def __init__(self, summary: str, **commands: str) -> None:
        self.summary, self.commands = summary, commands


class LazyCommands(TyperGroup):
    panels: ClassVar[Mapping[str, Mapping[str, str | Group]]]

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._places = {name: each for own in self.panels.values() for name, each in own.items()}
        for panel, names in self.panels.items():
            for name in names:
                self.add_command(TyperCommand(name, rich_help_panel=panel))

    def load(self, name: str) -> Any:
        place, app = self._places[name], typer.Typer(add_completion=False)
        if isinstance(place, str):
            app.command(name)(_function(place))
            return typer.main.get_command(app)
        app = typer.Typer(name=name, help=place.summary, no_args_is_help=True)
        for own_name, own in place.commands.items():
            app.command(own_name)(_function(own))
        return typer.main.get_group(app)

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, _, rest = super().resolve_command(ctx, args)
        return name, name and self.load(name), rest

    def format_help(self, ctx: Any, formatter: Any) -> None:
        for name, place in self._places.items():
            self.commands[name].help = (
                _docstring(place) if isinstance(place, str) else place.summary
            )
        super().format_help(ctx, formatter)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.Exit:
            raise
        except Exception as error:  # noqa: BLE001 - An unexpected one is raised again.
            from leaseguard_cli import exits

            exits.leave(exits.as_guard_error(error))


def _function(place: str) -> Callable[..., None]:
    module, name = place.split(":")
    function: Callable[..., None] = getattr(
        importlib.import_module(f"{__package__}.{module}"), name
    )
    return function


def _docstring(place: str) -> str:
    module, name = place.split(":")
    return str(next(code for code in _compiled(module) if code.co_name == name).co_consts[0])


@functools.cache
def _compiled(module: str) -> list[CodeType]:
    """Returns the module's functions, without running it."""
    spec: Any = importlib.util.find_spec(f"{__package__}.{module}")
    return [
        each for each in spec.loader.get_code(spec.name).co_consts if isinstance(each, CodeType)
    ]
