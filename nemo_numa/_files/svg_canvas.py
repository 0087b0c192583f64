"""The few SVG shapes that our pictures need. Text from a file stays text."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from nemo_numa._rank.errors import one_line

INK, FAINT = "#1f2933", "#616e7c"
_CHARACTER_WIDTH = 0.61  # Of the font size, in a monospaced font. It lets text be cut to fit without measuring it.


class Canvas:
    """Boxes are drawn in the order given, then curves, then text."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._boxes = Element("g")
        self._curves = Element("g", fill="none")
        self._texts = Element("g", {"font-family": "DejaVu Sans Mono, Menlo, Consolas, monospace"})

    def box(self, x: float, y: float, width: float, height: float, fill: str, stroke: str, tip: str = "") -> None:
        _add(self._boxes, "rect", tip=tip, x=x, y=y, width=width, height=height, rx=5, fill=fill, stroke=stroke)

    def text(
        self, x: float, y: float, width: float, words: str, *, size: int = 11, fill: str = INK, bold: bool = False
    ) -> None:
        """`words` are cut to `width`, and then shown whole as a tooltip."""
        words = one_line(words)
        room = characters_in(width, size)
        text = _add(self._texts, "text", x=x, y=y, font_size=size, fill=fill, font_weight="bold" if bold else "normal")
        text.text = words
        if len(words) > room:
            text.text = words[: room - 1] + "…"
            SubElement(text, "title").text = words

    def curve(self, start: tuple[float, float], end: tuple[float, float], stroke: str, *, dashed: bool) -> None:
        (x1, y1), (x2, y2) = start, end
        middle = (x1 + x2) / 2
        path = f"M{x1:g},{y1:g} C{middle:g},{y1:g} {middle:g},{y2:g} {x2:g},{y2:g}"
        _add(self._curves, "path", d=path, stroke=stroke, stroke_width=2, stroke_dasharray="6 4" if dashed else "none")

    def line(self, start: tuple[float, float], end: tuple[float, float], stroke: str, thickness: float = 1) -> None:
        (x1, y1), (x2, y2) = start, end
        _add(self._curves, "line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=stroke, stroke_width=thickness)

    def dot(self, x: float, y: float, fill: str, tip: str = "", radius: float = 5) -> None:
        """Dots, lines and curves share one layer."""
        _add(self._curves, "circle", tip=tip, cx=x, cy=y, r=radius, fill=fill)

    def document(self, width: float, height: float) -> str:
        root = Element("svg", xmlns="http://www.w3.org/2000/svg", role="img", viewBox=f"0 0 {width:g} {height:g}")
        root.attrib |= {"width": f"{width:g}", "height": f"{height:g}"}
        SubElement(root, "title").text = one_line(self._title)
        _add(root, "rect", width=width, height=height, fill="#ffffff")  # For dark pages.
        root.extend([self._boxes, self._curves, self._texts])
        indent(root, space="")
        return tostring(root, encoding="unicode").encode("ascii", "xmlcharrefreplace").decode() + "\n"


def characters_in(width: float, size: int) -> int:
    return int(width / (size * _CHARACTER_WIDTH))


def _add(parent: Element, tag: str, *, tip: str = "", **attributes: str | float) -> Element:
    element = SubElement(parent, tag)
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), value if isinstance(value, str) else f"{value:g}")
    if tip:
        SubElement(element, "title").text = one_line(tip)
    return element
