"""Validation of parameters, with messages that state the allowed values."""

from collections.abc import Collection, Mapping
from numbers import Integral, Real
from typing import Any

# Per matrix, because every record is scored against every other.
MAX_PAIRING_OBJECTS = 20_000
MAX_AUDIT_OBJECTS = 10_000


class OptionError(ValueError):
    """A ValueError whose message is ``prefix + parameter + suffix``.

    The parameter's name is stored separately, so that the command line can substitute its option.
    """

    def __init__(self, prefix: str, parameter: str, suffix: str = "") -> None:
        """Store the three parts of the message in ``args``."""
        super().__init__(prefix, parameter, suffix)

    def __str__(self) -> str:
        """Return the complete message."""
        return "".join(self.args)

    def rename_parameter(self, new_names: Mapping[str, str]) -> OptionError:
        """Return a copy of the error, with the parameter renamed if it is in ``new_names``."""
        prefix, parameter, suffix = self.args
        return type(self)(prefix, new_names.get(parameter, parameter), suffix)


def check_option(name: str, value: Any, choices: Collection[Any], alternative: str = "") -> None:
    """Raise OptionError unless ``value`` is one of ``choices``.

    Here and below, ``alternative`` describes further valid values, which the caller has handled.
    """
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        expected = f"one of {', '.join(map(repr, choices))}"
        raise _make_invalid_value_error(name, value, expected, alternative)


def check_count(name: str, value: Any, minimum: int = 1, alternative: str = "") -> None:
    """Raise OptionError unless ``value`` is an integer of at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < minimum:
        raise _make_invalid_value_error(name, value, f"an integer, at least {minimum}", alternative)


def check_number(
    name: str, value: Any, low: float, high: float, *, inclusive: bool = True, alternative: str = ""
) -> None:
    """Raise OptionError unless ``value`` is in [low, high], or (low, high) if not ``inclusive``."""
    number: Any = value if isinstance(value, Real) else float("nan")
    if inclusive:
        is_in_range = low <= number <= high
        expected = f"a number between {low} and {high}"
    else:
        is_in_range = low < number < high
        expected = f"a number strictly between {low} and {high}"
    if not is_in_range:
        raise _make_invalid_value_error(name, value, expected, alternative)


def check_random_state(seed: Any) -> None:
    """Raise OptionError if ``seed`` is a number other than a non-negative integer."""
    if isinstance(seed, Real) and not (isinstance(seed, Integral) and int(seed) >= 0):
        suffix = f") must be an integer, at least 0; got {seed!r}."
        raise OptionError("The seed (", "random_state", suffix)


def check_stopping(tol: Any, max_iter: Any) -> None:
    """Raise OptionError unless ``tol`` is in [0, 1] and ``max_iter`` is a positive integer."""
    check_number("tol", tol, 0, 1)
    check_count("max_iter", max_iter)


def _make_invalid_value_error(
    name: str, value: Any, expected: str, alternative: str
) -> OptionError:
    """Return the error "<name> must be <expected>, or <alternative>; got <value>"."""
    if alternative:
        expected += f", or {alternative}"
    return OptionError("", name, f" must be {expected}; got {value!r}.")
