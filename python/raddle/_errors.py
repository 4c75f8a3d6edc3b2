"""Exceptions. The compiler words their messages, and names options by their keywords."""


class Error(Exception):
    """The base of raddle's exceptions."""

    # Whether giving an input would mend it.
    _needs_input = False
    # If a compile for these inputs would mend it, the sizes that the run computed from them.
    _unsuited: list[tuple[str, int]] | None = None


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
