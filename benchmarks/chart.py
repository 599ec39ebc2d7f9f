"""The README's chart of throughput, as SVG that reads on light and dark pages."""

from collections.abc import Mapping

_LEFT, _WIDTH, _ROW, _TOP = 190, 430, 32, 40


def draw(title: str, rates: Mapping[str, float], ours: str) -> str:
    parts = [f'<text x="12" y="24" font-weight="600">{title}</text>']
    for row, (name, rate) in enumerate(sorted(rates.items(), key=lambda pair: -pair[1])):
        y, length = _TOP + row * _ROW, max(1, round(_WIDTH * rate / max(rates.values())))
        colour = "#1f6feb" if name.startswith(ours) else "#afb8c1"
        parts += [
            f'<text x="{_LEFT - 10}" y="{y + 16}" text-anchor="end">{name}</text>',
            f'<rect x="{_LEFT}" y="{y}" width="{length}" height="22" rx="3" fill="{colour}"/>',
            f'<text x="{_LEFT + length + 8}" y="{y + 16}">{rate:,.0f}</text>',
        ]
    size = f'width="{_LEFT + _WIDTH + 70}" height="{_TOP + len(rates) * _ROW + 4}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14" fill="#1f2328">'
    return "\n".join([opening, f'<rect {size} rx="6" fill="#ffffff"/>', *parts, "</svg>\n"])
