"""Decides what a container's command is, and whether it needs a process at all."""

import os
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from dryrack.driver.tools import TOOLS, Tool
from dryrack.node.images import Image

_SHELLS = ("sh", "bash")
_INTERPRETERS = re.compile(r"(ba)?sh|python[\d.]*")
_SHELL_SYNTAX = re.compile(r"[$`;|&<>()*?\[\]{}~#!\n]")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


class BuiltinCall(NamedTuple):
    tool: Tool
    argv: Sequence[str]
    env: dict[str, str]
    through_shell: bool


def command_line(command: Sequence[str], args: Sequence[str], image: Image) -> list[str]:
    """What to run; nothing if the image's entry point would be needed and is unknown."""
    if command:
        return [*command, *args]
    if image.entrypoint or image.default_args:
        return [*image.entrypoint, *(args or image.default_args)]
    # `kubectl run -- nvidia-smi` sets only args. A program's name there cannot be meant for an entry point.
    program = os.path.basename(args[0]) if args else ""
    return list(args) if program in TOOLS or _INTERPRETERS.fullmatch(program) else []


def builtin_call(argv: Sequence[str]) -> BuiltinCall | None:
    """Recognise one built-in program, alone or as the whole script of a plain `sh -c`."""
    name = os.path.basename(argv[0])
    if name in TOOLS and TOOLS[name].accepts(argv):
        return BuiltinCall(TOOLS[name], argv, {}, through_shell=False)
    if name not in _SHELLS or len(argv) != 3 or not re.fullmatch(r"-[elu]*c[elu]*", argv[1]):
        return None
    script = argv[2].replace("\\\n", "").strip()
    try:
        words = [] if _SHELL_SYNTAX.search(script) else shlex.split(script)
    except ValueError:
        return None
    env = {}
    while words and _ASSIGNMENT.match(words[0]):
        variable, _, value = words.pop(0).partition("=")
        env[variable] = value
    if words[:1] == ["exec"]:
        del words[0]
    tool = TOOLS.get(os.path.basename(words[0])) if words else None
    return BuiltinCall(tool, words, env, through_shell=True) if tool and tool.accepts(words) else None
