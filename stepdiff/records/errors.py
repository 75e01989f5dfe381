"""The one error that users are shown without a traceback."""


class InputError(Exception):
    """Something the user can mend. The message names the file or parameter, and the cause."""

    def __str__(self) -> str:
        # Here, because every training process imports this file.
        from stepdiff.records.secrets import redact

        return redact(super().__str__())


class KindNotRead(InputError):
    """A file that would have served, were it smaller or of a format that stepdiff reads."""
