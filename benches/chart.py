"""Draws docs/performance.svg from the tables of docs/performance.md, which alone hold the figures."""

from collections.abc import Iterator
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs/performance.md"
COLUMN = "Times the fastest peer"
LEFT, TOP, ROW, UNIT = 150, 44, 19, 100
# Longer bars are cut, and keep their number.
LONGEST = 5


def ratios() -> Iterator[tuple[str, float]]:
    for block in PAGE.read_text().split("\n\n"):
        rows = [[cell.strip() for cell in line.split("|")[1:]] for line in block.splitlines()]
        if rows and COLUMN in rows[0]:
            column = rows[0].index(COLUMN)
            yield from ((row[0], float(row[column].split()[0])) for row in rows[2:] if row[column])


def bar(index: int, name: str, ratio: float) -> str:
    top, width = TOP + index * ROW, round(min(ratio, LONGEST) * UNIT)
    colour = "#2a7f62" if ratio >= 2 else "#5b8bb5" if ratio >= 1 else "#c2603a"
    return (
        f'<text x="{LEFT - 8}" y="{top + 12}" text-anchor="end">{name}</text>'
        f'<rect x="{LEFT}" y="{top}" width="{width}" height="14" fill="{colour}"/>'
        f'<text x="{LEFT + width + 6}" y="{top + 12}">{ratio:g}</text>'
    )


def main() -> None:
    bars = [bar(index, *row) for index, row in enumerate(ratios())]
    width, height = LEFT + LONGEST * UNIT + 50, TOP + len(bars) * ROW + 10
    marks = [
        f'<path d="M{LEFT + ratio * UNIT} {TOP - 4}V{height - 10}" stroke="#bbb"/>'
        f'<text x="{LEFT + ratio * UNIT}" y="{TOP - 8}" text-anchor="middle">{label}</text>'
        for ratio, label in [(1, "fastest peer"), (2, "twice")]
    ]
    lines = [
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
            ' font-family="sans-serif" font-size="12">'
        ),
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="16" font-weight="bold">Records a second: {COLUMN.lower()}</text>',
        *marks,
        *bars,
        "</svg>\n",
    ]
    PAGE.with_suffix(".svg").write_text("\n".join(lines))


if __name__ == "__main__":
    main()
