"""Markdown tables."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """The first column names a row, and the others are figures. It lines up as plain text too."""
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    lines = [[row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def table_of(rows: Sequence[dict[str, object]]) -> str:
    """Each row has its cells by their headings. There must be at least one."""
    return table(list(rows[0]), (list(row.values()) for row in rows))


def figure(value: float | None, style: str | None = None) -> str:
    """By default, to three significant digits or as a whole number."""
    if value is None:
        return "-"
    return format(value, style or ("#.3g" if value < 99.95 else ".0f"))


def ratio(numerator: float | None, denominator: float | None) -> str:
    return figure(numerator / denominator if numerator and denominator else None, ".2f")


def threads_title(threads: int) -> str:
    return "1 thread" if threads == 1 else f"{threads} threads"
