"""Parses and formats sizes, CPU shares and durations as people write them in options, settings and policies."""

import re

from stockade.model.errors import InvalidInput

_NUMBER = r"(\d{1,20}(?:\.\d{1,9})?|\.\d{1,9})"
_SIZE = re.compile(rf"{_NUMBER} ?(?:([kmgt])(i?)(b?)|b)?", re.IGNORECASE | re.ASCII)
_CPU = re.compile(rf"{_NUMBER}(m?)", re.ASCII)
_SPAN = re.compile(rf"{_NUMBER} ?(ms|s|m|h|d)? ?", re.ASCII)
_SECONDS = {"ms": 0.001, None: 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST = 100 * 365 * 86400


def parse_size(text: str, what: str) -> int:
    """Bytes. `2Gi` and Docker's `2g` are binary; `2G` and `2GB` are decimal, as in Kubernetes."""
    match = _SIZE.fullmatch(text.strip())
    if match is None:
        raise InvalidInput(f"{what}: {text!a} is not a size; write one like 512Mi or 2Gi")
    number, unit, binary, suffix = match.groups()
    scale = 1
    if unit is not None:
        base = 1024 if binary or (unit.islower() and not suffix) else 1000
        scale = pow(base, "kmgt".index(unit.lower()) + 1)
    whole, _, fraction = number.partition(".")  # Not a float, in which 4.1G is a byte short.
    return int(whole + fraction) * scale // int("1" + "0" * len(fraction))


def format_size(size: int) -> str:
    for base, units in ((1024, ("Ti", "Gi", "Mi", "Ki")), (1000, ("T", "G", "M", "K"))):
        for power, unit in zip((4, 3, 2, 1), units, strict=True):
            if size and size % base**power == 0 and size // base**power < 10_000:
                return f"{size // base**power}{unit}"
    return str(size)


def parse_millicpu(text: str, what: str) -> int:
    match = _CPU.fullmatch(text.strip())
    if match is None:
        raise InvalidInput(f"{what}: {text!a} is not a number of CPUs; write one like 2, 0.5 or 500m")
    return round(float(match[1]) * (1 if match[2] else 1000))


def format_millicpu(millicpu: int) -> str:
    return f"{millicpu}m" if millicpu % 1000 else str(millicpu // 1000)


def parse_count(text: str, what: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text.strip()):
        raise InvalidInput(f"{what}: {text!a} is not a whole number; write one like 500")
    return int(text)


def parse_duration(text: str, what: str, *, needs_unit: bool = False) -> float:
    """Seconds, from `90`, `90s`, `10m`, `1h30m` or `7d`. `needs_unit`: a bare number could mean something else."""
    rest, parts = text.strip(), []
    while match := _SPAN.match(rest):
        parts.append((float(match[1]), match[2]))
        rest = rest[match.end() :]
    if rest or not parts or ((needs_unit or len(parts) > 1) and any(unit is None for _, unit in parts)):
        raise InvalidInput(f"{what}: {text!a} is not a duration; write one like 30s, 10m, 1h or 7d")
    seconds = sum(number * _SECONDS[unit] for number, unit in parts)
    if seconds > _LONGEST:
        raise InvalidInput(f"{what}: {text!a} is over 100 years; write a shorter duration")
    return seconds
