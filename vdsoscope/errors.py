"""Errors that carry a remedy and an exit status."""


class VdsoscopeError(Exception):
    """Base of every error that vdsoscope raises on purpose."""

    exit_status = 2

    def __init__(self, message: str, remedy: str) -> None:
        super().__init__(message, remedy)
        self.message = message
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.message}. {self.remedy}"


class InputError(VdsoscopeError):
    """Bad usage or bad input."""


class UnavailableError(VdsoscopeError):
    """This machine or this user cannot do it."""

    exit_status = 3
