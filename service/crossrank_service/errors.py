"""The exception tree. Every message says what is wrong and, where it can, how to mend it."""

from collections.abc import Iterable
from difflib import get_close_matches


class CrossrankError(Exception):
    """A mistake that the user can mend; shown without a traceback."""


class ConfigError(CrossrankError):
    """A config, flag or setting is wrong."""


class DataError(CrossrankError):
    """A log, catalogue or table cannot be read as it is."""


class BundleError(CrossrankError):
    """A model directory or one of its versions cannot be written or opened."""


class ProviderError(CrossrankError):
    """The execution provider that was asked for does not work on this host."""


class RequestError(CrossrankError):
    """A request has the wrong shape, type or name."""


class MalformedError(RequestError):
    """A request's body cannot be parsed."""


class UnknownModelError(RequestError):
    """A request names a model or version that is not being served."""


class TooLargeError(RequestError):
    """A request is past a stated limit."""


class OverloadedError(CrossrankError):
    """The queue is full."""


class DeadlineError(CrossrankError):
    """A request's deadline passed before it was scored."""


class NotReadyError(CrossrankError):
    """No model is ready."""


class StoreError(CrossrankError):
    """The feedback store cannot be read or written just now."""


class BucketError(CrossrankError):
    """An S3 bucket cannot be reached, read or written."""


class ScoringError(CrossrankError):
    """The model failed on a request, or gave it a probability that is not finite."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A clause that offers the known name nearest to `name`, or nothing if none is near."""
    spellings = {each.casefold(): each for each in known}
    nearest = get_close_matches(name[:200].casefold(), spellings, n=1, cutoff=0.5)
    return f"; did you mean {spellings[nearest[0]]!r}?" if nearest else ""
