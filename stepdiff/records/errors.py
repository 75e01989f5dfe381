"""The one error that users are shown without a traceback."""


class InputError(Exception):
    """Something the user can mend. The message names the file or parameter, and the cause."""
