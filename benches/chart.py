"""Draws the benchmark's `sizes` table: chart.py <docs/performance.md >docs/sizes.svg"""

import html
import re
import sys

ROW = re.compile(r"^\| (\w+ for \w+) \| ([^|]+) \| ([\d.]+) MB \| ([\d.]+) s \| \d+ MiB \|$", re.MULTILINE)
LEFT, BAR, LINE = 300, 290, 24


def main() -> None:
    rows = ROW.findall(sys.stdin.read())
    largest, height = max(float(row[2]) for row in rows), LINE * len(rows) + 42
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" font-family="sans-serif" font-size="13">')
    print(f'<rect width="720" height="{height}" rx="6" fill="#fff"/>')
    print(f'<text x="12" y="22" font-weight="bold">{rows[0][0]}: size, and time on two cores</text>')
    for number, (_, command, size, seconds) in enumerate(rows):
        y, width = 48 + LINE * number, BAR * float(size) / largest
        colour = "#1f6feb" if "kpack" in command else "#8c959f"
        print(f'<text x="12" y="{y}">{html.escape(command.replace("`", ""))}</text>')
        print(f'<rect x="{LEFT}" y="{y - 13}" width="{width:.1f}" height="17" fill="{colour}"/>')
        print(f'<text x="{LEFT + width + 8:.1f}" y="{y}">{float(size):,.0f} MB, {seconds} s</text>')
    print("</svg>")


if __name__ == "__main__":
    main()
