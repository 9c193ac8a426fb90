// Turns a layout into SVG.
import { html, joined, svg } from "./dom.js";
import { isOnAiCpu, isTensor } from "./data.js";
import { totalsOf } from "./costs.js";
import { SIGNS, TOGGLE_WIDTH, nameOf, textWidth } from "./faces.js";
import { ancestors } from "./scene.js";

const SHADES = 4;

const closedGroups = (box) => box.boxes?.flatMap(closedGroups) ?? (box.item.children ? [box] : []);
const timeOf = ({ item }) => totalsOf(item.launches).time;

/** For each closed group's box, its class: the costliest of them has the deepest shade. */
function shadesOf(root) {
  const boxes = closedGroups(root);
  const most = boxes.reduce((time, box) => Math.max(time, timeOf(box)), 0) || 1;
  // The square root keeps the rest apart beside one group that takes most of the time.
  const shade = (box) => Math.round(SHADES * Math.sqrt(timeOf(box) / most));
  return new Map(boxes.map((box) => [box, `heat-${shade(box)}`]));
}

/** The elements, and for each drawn item's key its element and its rectangle in the drawing. */
export function draw(root) {
  const placed = new Map();
  const shades = shadesOf(root);

  function contents({ boxes, routes }, corner) {
    const children = boxes.map((box) => {
      const { item, x, y, width, height } = box;
      const rectangle = { x: corner.x + x, y: corner.y + y, width, height };
      const element = drawBox(box, box.boxes && contents(box, rectangle), shades.get(box));
      placed.set(item.key, { item, element, ...rectangle });
      return element;
    });
    return [routes.map(drawWire), routes.filter(({ label }) => label).map(drawLabel), children];
  }

  return { element: svg("g", {}, contents(root, { x: 0, y: 0 })), placed };
}

function outline(role, width, height) {
  const shape = (tag, attributes) => svg(tag, { class: "shape", ...attributes });
  const box = (rx, x = 0, y = 0) => shape("rect", { x, y, width, height, rx });
  const point = height * 0.36;
  if (role === "cast") {
    return shape("path", {
      d: `M0 ${height / 2}L${point} 0H${width - point}L${width} ${height / 2}L${width - point} ${height}H${point}Z`,
    });
  }
  if (role === "copy") return [box(1, 3, 3), box(1)];
  return box(isTensor({ role }) ? height / 2 : role ? 4 : 8);
}

function drawBox({ item, face, x, y, width, height }, inside, shade) {
  const classes = item.children
    ? [item.kind, shade, inside && "open", ancestors(item).length % 2 === 0 && "inner"]
    : [item.node.role, item.status, isOnAiCpu(item.node) && "ai-cpu"];
  return svg(
    "g",
    {
      class: joined(["item", ...classes], " "),
      "data-key": item.key,
      transform: `translate(${x} ${y})`,
    },
    !inside && svg("title", {}, nameOf(item)),
    outline(item.node?.role, width, height),
    inside,
    item.children ? groupHeading(face, Boolean(inside)) : nodeText(face),
    drawBadges(face.badges, width),
  );
}

const text = (role, x, y, content) => content && svg("text", { class: role, x, y }, content);

function nodeText({ title, detail, titleWidth, detailWidth, width }) {
  const left = (width - titleWidth - (detail ? detailWidth + 7 : 0)) / 2;
  return [text("title", left, 17.5, title), text("detail", left + titleWidth + 7, 17.5, detail)];
}

function groupHeading({ title, detail, titleWidth, width, height }, isOpen) {
  const chevron = svg("path", { d: isOpen ? "M10 12l4 4l4 -4" : "M12 18l4 4l-4 4" });
  return [
    isOpen && svg("rect", { class: "plate", x: 6, y: 6, width: width - 8, height: 17 }),
    svg(
      "g",
      { class: "toggle" },
      svg("rect", { x: 2, y: 2, width: 23, height: height - 4, rx: 6 }),
      chevron,
    ),
    text("title", TOGGLE_WIDTH, 19, title),
    isOpen
      ? text("detail", TOGGLE_WIDTH + titleWidth + 8, 19, detail)
      : text("detail", TOGGLE_WIDTH, 35, detail),
  ];
}

function drawBadges(badges, boxWidth) {
  let right = boxWidth + 6;
  return badges.toReversed().map(({ status, text: content }) => {
    const width = Math.max(14, textWidth(content, "badge") + 8);
    right -= width + 2;
    const plate = svg("rect", { x: right + 2, y: -9, width, height: 14, rx: 7 });
    return svg(
      "g",
      { class: `badge ${status}` },
      plate,
      text("sign", right + 2 + width / 2, 1.5, content),
    );
  });
}

function edgeClass({ isGhost, types }) {
  const isStrided = [...types.values()].some(({ strided }) => strided);
  return joined(["edge", isGhost ? "ghost" : isStrided && "strided"], " ");
}

function drawWire(route) {
  const points = route.points.map((point) => ({ ...point }));
  const end = points.at(-1);
  const hasArrow = route.to && !route.to.boxes;
  if (hasArrow) for (const point of points.slice(-2)) point.y = Math.min(point.y, end.y - 5);
  const curves = points.slice(1).map(({ x, y }, index) => {
    const start = points[index];
    const middle = (start.y + y) / 2;
    return x === start.x ? `V${y}` : `C${start.x} ${middle} ${x} ${middle} ${x} ${y}`;
  });
  return svg(
    "g",
    { class: edgeClass(route) },
    svg("path", { class: "wire", d: `M${points[0].x} ${points[0].y}${curves.join("")}` }),
    hasArrow && svg("path", { class: "arrow", d: `M${end.x} ${route.to.y}l-3.2 -6h6.4z` }),
  );
}

function drawLabel(route) {
  const [x, y] = [route.labelAt.x, route.labelAt.y - 2];
  const width = textWidth(route.label, "type") + 4;
  const plate = svg("rect", {
    class: "plate",
    x: x - width / 2,
    y: y - 6.5,
    width,
    height: 13,
    rx: 3,
  });
  return svg("g", { class: edgeClass(route) }, plate, text("type", x, y + 3.5, route.label));
}

export function drawLegend() {
  const entry = (name, classes, ...parts) =>
    html("span", {}, svg("svg", { width: 20, height: 11, class: classes }, parts), name);
  const badge = (status) =>
    svg("g", { transform: "translate(0 7.5)" }, drawBadges([{ status, text: SIGNS[status] }], 14));
  const shades = Array.from({ length: SHADES }, (_, index) =>
    svg(
      "g",
      { class: `heat-${index + 1}` },
      svg("rect", { class: "shape", x: 5 * index, width: 5, height: 10 }),
    ),
  );
  return [
    entry(html("span", { id: "shading" }), "shades", shades),
    ...["cast", "copy"].map((role) => entry(role, role, outline(role, 18, 10))),
    entry("AI CPU", "ai-cpu", outline("work", 18, 10)),
    entry("strided", "strided", svg("path", { class: "wire", d: "M0 6H20" })),
    ...Object.keys(SIGNS).map((status) => entry(status, "", badge(status))),
  ];
}
