"""A bar chart in SVG, with a background of its own so that it reads on light and dark pages."""

from html import escape

WIDTH, BARS_X, BARS_WIDTH, ROW = 720, 170, 480, 26


def _text(x, y, text, style=""):
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(text)}</text>'


def bar_chart(title, groups, highlighted):
    """`groups` maps each heading to its bars' names and values. All share one scale."""
    largest = max(value for bars in groups.values() for value in bars.values())
    parts, y = [_text(20, 30, title, 'font-size="16" font-weight="600"')], 36
    for heading, bars in groups.items():
        y += ROW + 6
        parts.append(_text(20, y, heading, 'font-weight="600"'))
        for name, value in sorted(bars.items(), key=lambda bar: -bar[1]):
            y += ROW
            width, colour = value / largest * BARS_WIDTH, "#0969da" if name == highlighted else "#afb8c1"
            parts += [
                _text(BARS_X - 10, y, name, 'text-anchor="end"'),
                f'<rect x="{BARS_X}" y="{y - 14}" width="{width:.1f}" height="18" rx="2" fill="{colour}"/>',
                _text(BARS_X + width + 8, y, f"{value:,.0f}"),
            ]
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 24}" role="img" '
        f'viewBox="0 0 {WIDTH} {y + 24}" font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">'
    )
    background = '<rect width="100%" height="100%" rx="6" fill="#fff"/>'
    return "\n".join([opening, f"<title>{escape(title)}</title>", background, *parts, "</svg>\n"])
