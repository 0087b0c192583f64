"""The errors that users see: a stable code, a cause and a remedy."""

EXIT_FINDING = 1
EXIT_USAGE = 2
EXIT_UNBOUND = 78  # EX_CONFIG in sysexits.h

# What Python raises for a fault in our code, or for a damaged copy of it.
_FAULTS = (
    AssertionError,
    AttributeError,
    EOFError,
    ImportError,
    IndexError,
    KeyError,
    ModuleNotFoundError,
    NameError,
    OverflowError,
    RecursionError,
    SyntaxError,
    TypeError,
    UnicodeDecodeError,
    UnicodeEncodeError,
    ValueError,
    ZeroDivisionError,
)


class NumaError(Exception):
    """Something stops a rank from being bound, or a command from answering. `code` is stable across releases.

    Example:
        try:
            nemo_numa.bind()
        except nemo_numa.NumaError as error:
            print(error.code, error.cause, error.remedy)
    """

    exit_code = EXIT_FINDING

    def __init__(self, code: str, cause: str, remedy: str) -> None:
        super().__init__(code, cause, remedy)
        self.code = code
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return one_line(f"{self.cause.rstrip('.')}. Remedy: {self.remedy.rstrip('.')}.")


class InputError(NumaError):
    """Bad usage or unreadable input."""

    exit_code = EXIT_USAGE


class NoRankError(NumaError):
    """The process is not a rank with a GPU of its own. With the follow option on, it is bound once it uses a GPU."""


class Notice(NumaError):
    """A warning. It has an error's parts, and is reported rather than raised."""


def raise_if_from_program(error: Exception) -> None:
    """Call this before treating an exception as the kernel's refusal, or as a fault of ours.

    Python runs a signal handler in the middle of whatever code the main thread is in. So a handler that raises, for a
    timeout or to have a checkpoint saved, may raise inside our code. Such an exception is known by its type.
    """
    # A handler's TimeoutError is an OSError too, but has no error number.
    is_from_kernel = isinstance(error, OSError) and not (isinstance(error, TimeoutError) and error.errno is None)
    if not (is_from_kernel or isinstance(error, NumaError) or type(error) in _FAULTS):
        raise error


def one_line(text: str) -> str:
    """Escape control characters, so that text from outside can neither break a line nor drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def counted(count: int, noun: str) -> str:
    """A number with its noun, such as "1 rank", "2 ranks" or "2 processes"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}es" if noun.endswith(("s", "sh", "ch")) else f"{count} {noun}s"
