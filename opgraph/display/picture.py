"""A graph as a still SVG picture, which is how a notebook displays it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from xml.etree.ElementTree import Element, SubElement, tostring

from rich.cells import cell_len

from opgraph.display.labels import NodeRole, printable, short_type
from opgraph.display.placement import Coordinates, lay_out
from opgraph.display.sketch import Box, Wire, sketch
from opgraph.ir import Graph

MAX_BOXES = 100
_LONGEST_TEXT = 48
_MARGIN, _ROW, _HALF_HEIGHT = 12, 30, 13
_LETTER, _SMALL_LETTER = 7.3, 6.1  # monospaced, so that widths are known without measuring
_INK, _GREY, _TEAL = "#1b2330", "#5a6577", "#0b7285"
_FILL_AND_STROKE = {
    NodeRole.TENSOR: ("#e8efff", "#2459d6"),
    NodeRole.CAST: ("#fff1d3", "#9a5b00"),
    NodeRole.COPY: ("#dcf4f8", _TEAL),
    NodeRole.IDLE: ("#f6f7f9", "#c5ccd6"),
    NodeRole.VIEW: ("#f6f7f9", "#c5ccd6"),
    NodeRole.WORK: ("#ffffff", "#7d8898"),
    NodeRole.OPAQUE: ("#f3e6fb", "#7442c8"),
}


def to_svg(graph: Graph) -> str:
    """The graph as SVG text. A large graph is cut to its first `MAX_BOXES` boxes."""
    every_box, wires = sketch(graph)
    boxes, wires = _beginning(every_box, wires)
    labels = [_SMALL_LETTER * cell_len(short_type(wire.spec)) for wire in wires]
    spans = [(wire.source, wire.target, label) for wire, label in zip(wires, labels, strict=True)]
    layers = lay_out(list(map(_width, boxes)), spans)
    hidden = len(every_box) - len(boxes)
    note = f"and {hidden:,} more; og.explore(graph) shows them all" if hidden else ""
    last_row = max((place.row for place in layers.boxes), default=0) + bool(note)
    width = round(max(layers.width, _SMALL_LETTER * len(note))) + 2 * _MARGIN
    height = last_row * _ROW + 2 * (_HALF_HEIGHT + _MARGIN)

    root = Element("svg", xmlns="http://www.w3.org/2000/svg", width=f"{width}", height=f"{height}")
    root.set("viewBox", f"0 0 {width} {height}")
    _add(root, "rect", width=width, height=height, rx=6, fill="#ffffff")  # also in dark themes
    origin = f"translate({_MARGIN} {_MARGIN + _HALF_HEIGHT})"
    canvas = _add(root, "g", transform=origin, font_family="monospace", text_anchor="middle")
    for wire, bends in zip(wires, layers.wires, strict=True):
        _draw_wire(canvas, wire, [layers.boxes[wire.source], *bends, layers.boxes[wire.target]])
    for wire, label, (place, *_) in zip(wires, labels, layers.wires, strict=True):
        _draw_label(canvas, short_type(wire.spec), label, place)
    for box, place in zip(boxes, layers.boxes, strict=True):
        _draw_box(canvas, box, place)
    if note:
        _draw_label(canvas, note, 0, Coordinates(width / 2 - _MARGIN, last_row))
    return tostring(root, encoding="unicode")


def _beginning(boxes: list[Box], wires: list[Wire]) -> tuple[list[Box], list[Wire]]:
    if len(boxes) <= MAX_BOXES:
        return boxes, wires
    kept: dict[int, None] = {}
    for wire in wires:
        if len(kept) < MAX_BOXES - 1:
            kept |= {wire.source: None, wire.target: None}
    places = {old: new for new, old in enumerate(sorted(kept))}
    inside = (wire for wire in wires if wire.source in places and wire.target in places)
    renumbered = [Wire(places[source], places[target], spec) for source, target, spec in inside]
    return [boxes[old] for old in places], renumbered


def _add(parent: Element, tag: str, text: str | None = None, **attributes: object) -> Element:
    element = SubElement(parent, tag)
    element.text = text
    for name, value in attributes.items():
        element.set(name.replace("_", "-"), f"{value:g}" if type(value) is float else str(value))
    return element


def _texts(box: Box) -> tuple[str, str]:
    kernel = "" if box.kernel is None else f"kernel {box.kernel}"
    return _clipped(box.name), " · ".join(filter(None, [_clipped(box.gist), kernel]))


def _clipped(text: str) -> str:
    return printable(text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "…")


def _width(box: Box) -> float:
    name, detail = _texts(box)
    return _LETTER * cell_len(name) + _SMALL_LETTER * (cell_len(detail) + bool(detail)) + 26


def _draw_box(canvas: Element, box: Box, place: Coordinates) -> None:
    fill, stroke = _FILL_AND_STROKE[box.role]
    name, detail = _texts(box)
    width, half = _width(box), _HALF_HEIGHT
    group = _add(canvas, "g", transform=f"translate({place.x - width / 2:g} {place.row * _ROW})")
    if box.role is NodeRole.CAST:
        outline = f"M0 0L9 {-half}H{width - 9:g}L{width:g} 0L{width - 9:g} {half}H9Z"
        _add(group, "path", d=outline, fill=fill, stroke=stroke)
    else:
        radius = {NodeRole.TENSOR: half, NodeRole.COPY: 1}.get(box.role, 4)
        for shift in (3, 0) if box.role is NodeRole.COPY else (0,):
            frame = _add(group, "rect", x=shift, y=shift - half, width=width, height=2 * half)
            frame.attrib |= {"rx": str(radius), "fill": fill, "stroke": stroke}
    weight = "normal" if box.role in (NodeRole.IDLE, NodeRole.VIEW) else "bold"
    text = _add(group, "text", x=width / 2, y=4)
    _add(text, "tspan", name, font_size=12, font_weight=weight, fill=_INK)
    if detail:
        _add(text, "tspan", f" {detail}", font_size=10, fill=_GREY)


def _draw_wire(canvas: Element, wire: Wire, places: Sequence[Coordinates]) -> None:
    points = [(places[0].x, places[0].row * _ROW + _HALF_HEIGHT)]
    for x, row in places[1:-1]:
        reach = 0 if row % 2 else _HALF_HEIGHT  # straight down past the boxes of a row
        points += [(x, row * _ROW - reach), (x, row * _ROW + reach)]
    lean = max(-12.0, min(12.0, (places[-2].x - places[-1].x) / 4))  # keeps arrows apart
    x, y = places[-1].x + lean, places[-1].row * _ROW - _HALF_HEIGHT
    path = "M{:g} {}".format(*points[0])
    for (x0, y0), (x1, y1) in pairwise([*points, (x, y - 5)]):
        path += f"C{x0:g} {(y0 + y1) / 2} {x1:g} {(y0 + y1) / 2} {x1:g} {y1}"
    colour, dashes = (_GREY, "none") if wire.spec.is_contiguous else (_TEAL, "5 3")
    _add(canvas, "path", d=path, fill="none", stroke=colour, stroke_dasharray=dashes)
    _add(canvas, "path", d=f"M{x:g} {y}l-3 -6h6z", fill=colour)


def _draw_label(canvas: Element, text: str, width: float, place: Coordinates) -> None:
    y = place.row * _ROW
    _add(canvas, "rect", x=place.x - width / 2, y=y - 9, width=width, height=12, fill="#ffffff")
    _add(canvas, "text", text, x=place.x, y=y, font_size=10, fill=_GREY)
