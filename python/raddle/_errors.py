"""Exceptions, and their messages in Python's terms."""

import re


class Error(Exception):
    """The base of raddle's exceptions."""


class CompileError(Error):
    """The program or its schedule was refused, or it does not fit in memory."""


class InputError(Error, ValueError):
    """A name, a type, a shape or an index in the inputs does not suit the program."""


class UsageError(Error, ValueError):
    """An argument has no meaning."""


class MissingToolError(Error):
    """A C compiler, an emulator or a device is missing."""


class InternalError(Error):
    """A fault in raddle itself. Please report it."""


class CompileWarning(UserWarning):
    """The program is right, but slower to compile or to run than it could be."""


_CLASSES = {each.__name__: each for each in Error.__subclasses__()}
_DIM = r"--dim ([^\s=`]+)=([\w.]+)"
_FLAGS = "db|entry|jobs|node|schedule|strategy|target"


def _dims(flags: re.Match[str]) -> str:
    pairs = re.findall(_DIM, flags[0])
    entries = (f'"{name}": ' + re.sub(r"(.+)\.\.(.+)", r"(\1, \2)", size) for name, size in pairs)
    return "dims={" + ", ".join(entries) + "}"


def named(kind: str, message: str) -> Error:
    """An exception for a message that speaks of the command's flags."""
    message = re.sub(rf"{_DIM}( {_DIM})*", _dims, message.removeprefix("error: "))
    message = re.sub(r"--input (\S+)=FILE", r'inputs={"\1": array}', message)
    message = re.sub(r"--target (c[\w-]+)", r'target="\1"', message)
    message = re.sub(rf"--({_FLAGS})\b( (?=NAME))?", r"\1=", message)
    return _CLASSES[kind](re.sub(r"--dim\b", "dims=", message))
