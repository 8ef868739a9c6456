"""The errors that users see."""


class CertifyError(Exception):
    """Base of every error that certify raises on purpose. Its text is one line."""


class InputError(CertifyError, ValueError):
    """A file, a value or an option cannot be used."""


class Unreadable(InputError):
    """A certificate does not have the form of one."""


class Rejected(CertifyError):
    """A certificate was read and does not prove its statement, or is about something else."""


def printable(text: str) -> str:
    """One line, with control characters and unusual whitespace escaped."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def require(condition: object, problem: str) -> None:
    if not condition:
        raise InputError(problem)
