"""Results as Markdown."""

from collections.abc import Iterable, Sequence


def paragraph(text: str) -> None:
    print(text, end="\n\n", flush=True)


def table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column names the row, and the others are figures."""
    lines = [titles, ["---", *["---:"] * (len(titles) - 1)], *rows]
    paragraph("\n".join(f"| {' | '.join(map(str, line))} |" for line in lines))


def seconds(value: float) -> str:
    return f"{value * 1000:.0f} ms" if value < 1 else f"{value:.2f} s" if value < 10 else f"{value:.1f} s"


def megabytes(size: float) -> str:
    return f"{size / 1e6:.0f} MB"


def ratio(numerator: float, denominator: float) -> str:
    return f"{numerator / denominator:.2f}" if denominator else "n/a"


def median_of(runs: int) -> str:
    return "one run" if runs == 1 else f"median of {runs} runs"
