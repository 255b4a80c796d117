"""The real command, run in this process as a person at an 80-column terminal would run it."""

import functools
import io
import json
import os
import shlex
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest import mock

import typer.main

from leaseguard_cli import terminal
from leaseguard_cli.main import app
from tests.harness.gateway import Gateway

COMMAND = typer.main.get_command(app)


@dataclass(frozen=True)
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def said(self):
        """Returns all of the output, ignoring line breaks."""
        return " ".join(f"{self.err} {self.out}".split())


class _Keyboard(io.StringIO):
    def isatty(self):
        return True


def run(line, code=0, typed=None):
    """Any exception but an exit fails the test: a person would have seen a traceback."""
    out, err = io.StringIO(), io.StringIO()
    with (
        redirect_stdout(out),
        redirect_stderr(err),
        mock.patch.object(sys, "stdin", io.StringIO() if typed is None else _Keyboard(typed)),
        mock.patch.object(terminal.out, "_width", 80),
        mock.patch.object(terminal.err, "_width", 80),
    ):
        try:
            COMMAND.main(shlex.split(line), prog_name="leaseguard")
        except SystemExit as leaving:
            ran = Ran(leaving.code, out.getvalue(), err.getvalue())
    assert ran.code in (code if isinstance(code, tuple) else (code,)), ran
    return ran


@functools.cache
def commands():
    return list(_commands(COMMAND, ()))


def _commands(group, path):
    for name, command in group.commands.items():
        command = command if path else group.load(name)
        if hasattr(command, "commands"):
            yield from _commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


def parse(line):
    """Raises on an unknown command or option. Prose may name a command without its arguments."""
    words = shlex.split(line, comments=True)
    found = [(name, c) for name, c in commands() if words[: len(name.split())] == name.split()]
    assert found, line
    ((name, command),) = found
    if arguments := words[len(name.split()) :]:
        command.make_context(name, arguments)
    return name


def as_toml(settings):
    def inline(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {inline(each)}" for key, each in value.items()) + "}"
        return (
            f"[{', '.join(map(inline, value))}]" if isinstance(value, list) else json.dumps(value)
        )

    return "".join(f"{key} = {inline(value)}\n" for key, value in settings.items())


def at_home(folder, monkeypatch):
    """Isolates the test from the developer's own config, login and stack."""
    for name in [name for name in os.environ if name.startswith("LEASEGUARD_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / ".config"))
    monkeypatch.chdir(folder)


class CatchingUp(Gateway):
    """Runs whatever became due while the caller slept, before each request."""

    def answer(self, request):
        with redirect_stdout(io.StringIO()):  # Metrics are not part of the command's output.
            self.world.run(0)
            return super().answer(request)


def logged_in(world, tmp_path, monkeypatch):
    """Provides the gateway as a fixture, with the environment pointing at it."""
    at_home(tmp_path, monkeypatch)
    gateway = world.cleanup.enter_context(CatchingUp(world))
    monkeypatch.setenv("LEASEGUARD_URL", gateway.api)
    monkeypatch.setenv("LEASEGUARD_TOKEN", world.token)
    return gateway
