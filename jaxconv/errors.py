"""The one exception that users are meant to see."""


class JaxconvError(Exception):
    """Input that cannot be converted faithfully. The message names the cause."""
