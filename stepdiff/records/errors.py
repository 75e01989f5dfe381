"""The one error that users are shown without a traceback."""


class InputError(Exception):
    """Something the user can mend. The message names the file or parameter, and the cause."""


class KindNotRead(InputError):
    """A file that would have served, were it smaller or of a format that stepdiff reads."""
