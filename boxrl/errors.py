"""What can go wrong."""


class BoxRLError(Exception):
    """Bad input or usage. The message names the file, the line or node, and the cause."""


class Unsupported(Exception):
    """A method cannot handle this problem, though another may. The message names the node or the cause."""


class OutOfTime(Exception):
    """The deadline passed in the middle of some work."""
