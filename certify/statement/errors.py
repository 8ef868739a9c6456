"""The errors that users see."""


class CertifyError(Exception):
    """Base of every error that certify raises on purpose. Its text is one line."""


class InputError(CertifyError, ValueError):
    """A file, a value or an option cannot be used."""


class Rejected(CertifyError):
    """A certificate was read and does not prove its statement, or is about something else."""
