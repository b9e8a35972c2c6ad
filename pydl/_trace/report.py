"""What the reports have in common."""

from collections.abc import Sequence


def columns(rows: Sequence[Sequence[str]], left_aligned: int) -> str:
    """Rows of cells, with a rule under the first."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell.ljust(widths[at]) if at < left_aligned else cell.rjust(widths[at]) for at, cell in enumerate(row)
        )
        for row in rows
    ]
    return "\n".join([lines[0], "-" * len(lines[0]), *lines[1:]])


def _scaled(value: float, units: Sequence[str], step: int) -> str:
    power = 0
    while value >= 999.5 and power + 1 < len(units):
        value, power = value / step, power + 1
    return f"{value:.3g} {units[power]}" if value < 999.5 else f"{value:.0f} {units[power]}"


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, ("ns", "us", "ms", "s"), 1000)


def size(byte_count: float) -> str:
    return _scaled(byte_count, ("B", "KiB", "MiB", "GiB"), 1024)
