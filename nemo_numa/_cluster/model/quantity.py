"""Kubernetes quantities, such as 500m or 64Gi, as whole numbers of thousandths.

That is the precision which the API server keeps for resources. The `kubernetes` package has a parser too, but reading
a saved file must work without that package.
"""

import math
import re
from fractions import Fraction
from functools import lru_cache

ONE = 1000  # One CPU, one GPU or one byte.
Amounts = dict[str, int]  # Thousandths, by resource name.

_QUANTITY = re.compile(
    r"\+?(\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:[eE]([+-]?\d{1,2})|([KMGTPE]i|[numkMGTPE]))?", re.ASCII
)
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL_EXPONENTS = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_SCALES = _BINARY | {suffix: Fraction(10) ** exponent for suffix, exponent in _DECIMAL_EXPONENTS.items()}


@lru_cache(maxsize=4096)
def parse_quantity(text: str) -> int:
    """Raises ValueError for anything but a quantity of zero or more."""
    match = _QUANTITY.fullmatch(text.strip())
    if not match:
        raise ValueError(text)
    number, exponent, suffix = match.groups()
    scale = _SCALES[suffix] if suffix else Fraction(10) ** int(exponent or 0)
    return math.ceil(Fraction(number) * scale * ONE)


def whole(amount: int) -> int:
    """The amount in whole units, rounded up as Kubernetes does. 1500m is 2."""
    return -(-amount // ONE)


def is_memory(resource: str) -> bool:
    return resource == "memory" or resource.startswith("hugepages-")


def is_extended(resource: str) -> bool:
    """Whether the resource is a vendor's, such as nvidia.com/gpu."""
    return "/" in resource and "kubernetes.io/" not in resource


def format_quantity(resource: str, amount: int) -> str:
    """The exact amount, as a manifest would write it: 1500m CPUs, or 2Gi of memory."""
    if amount % ONE:
        return f"{amount}m"
    units = amount // ONE
    if units and (is_memory(resource) or resource.endswith("storage")):
        for suffix, size in reversed(_BINARY.items()):
            if units % size == 0:
                return f"{units // size}{suffix}"
    return str(units)


def format_amounts(amounts: Amounts) -> str:
    return ", ".join(f"{format_quantity(resource, amount)} {resource}" for resource, amount in sorted(amounts.items()))


def total(*parts: Amounts) -> Amounts:
    """The sum for each resource."""
    return {name: sum(part.get(name, 0) for part in parts) for name in sorted(set().union(*parts))}


def peak(*parts: Amounts) -> Amounts:
    """The largest amount for each resource."""
    return {name: max(part.get(name, 0) for part in parts) for name in sorted(set().union(*parts))}
