// Places what is open. Each open group is laid out alone and is one box to its parent, so the
// work is small, and groups of the same form, such as a model's layers, share it.
import { ensure } from "./dom.js";
import { faceOf, textWidth } from "./faces.js";
import { ancestors, commonGroup } from "./scene.js";

const PADDING = 14;
const ARROW_SPACING = 14;

/**
 * A box is {item, face, x, y, width, height}, placed within its parent. An open group's box also
 * has `boxes`, `routes`, `ports` (where each value crosses its border) and `isMirrored`.
 */
export function layOut(scene, isOpen) {
  const linksOf = splitAtBorders(scene.edges, isOpen);
  function boxOf(item) {
    const open = item.children && isOpen(item);
    const face = item.parent ? faceOf(item, open) : { width: 0, height: 0 };
    if (!open) return { item, face, width: face.width, height: face.height };
    const links = [...(linksOf.get(item)?.values() ?? [])];
    return { item, face, ...arrange(item.children.map(boxOf), links, face) };
  }
  return boxOf(scene.root);
}

/** For each open group, its links. An end without an item is on the group's own border. */
function splitAtBorders(edges, isOpen) {
  const linksOf = new Map();
  const shownAs = (leaf) => ancestors(leaf).findLast((group) => !isOpen(group)) ?? leaf;
  for (const edge of edges) {
    const [source, target] = [shownAs(edge.source), shownAs(edge.target)];
    if (source === target) continue;
    const common = commonGroup([source, target]);
    const port = `${source.key} ${source.children ? edge.isGhost : edge.value}`;
    const add = (group, from, to) => {
      const links = ensure(linksOf, group, () => new Map());
      const link = { from, to, port, isGhost: edge.isGhost, types: new Map() };
      ensure(links, `${from?.key} ${to?.key} ${port}`, () => link).types.set(edge.value, edge.type);
    };
    let [from, to] = [source, target];
    for (; from.parent !== common; from = from.parent) add(from.parent, from, undefined);
    for (; to.parent !== common; to = to.parent) add(to.parent, undefined, to);
    add(common, from, to);
  }
  return linksOf;
}

function labelOf({ from, to, isGhost, types }) {
  if (isGhost || !from || !to) return "";
  const [first] = types.values();
  return types.size > 1 ? `${first.short} +${types.size - 1}` : first.short;
}

function arrange(boxes, links, heading) {
  const places = new Map(boxes.map((box, index) => [box.item, index]));
  const sizes = boxes.map(({ width, height }) => ({ width, height }));
  const border = (name, side) => ensure(places, name, () => sizes.push({ width: 2, height: 0, side }) - 1);
  const wires = links.map((link) => ({
    from: link.from ? places.get(link.from) : border(`in ${link.port}`, "top"),
    to: link.to ? places.get(link.to) : border(`out ${link.port}`, "bottom"),
    labelWidth: textWidth(labelOf(link), "type"),
  }));
  const solved = ensure(solutions, JSON.stringify([sizes, wires]), () => solve(sizes, wires));

  const width = Math.max(solved.width + 2 * PADDING, heading.width + 4);
  const hasPorts = (side) => sizes.some((size) => size.side === side);
  const left = (width - solved.width) / 2;
  const top = hasPorts("top") ? heading.height - 16 : heading.height + 4;
  const height = top + solved.height + (hasPorts("bottom") ? -4 : PADDING);
  const moved = ({ x, y }) => ({ x: x + left, y: y + top });
  boxes.forEach((box, index) => Object.assign(box, moved(solved.corners[index])));
  const routes = links.map((link, index) => ({
    ...link,
    from: boxes[wires[index].from],
    to: boxes[wires[index].to],
    label: labelOf(link),
    labelAt: moved(solved.paths[index].labelAt),
    points: solved.paths[index].points.map(moved),
  }));
  const ports = new Map();
  for (const { from, to, port, points } of routes) {
    if (!from) ports.set(port, points[0].x);
    if (!to) ports.set(port, points.at(-1).x);
  }
  boxes.forEach((box) => attach(box, routes));
  for (const { from, to, points } of routes) {
    if (!from) points.unshift({ x: points[0].x, y: 0 });
    if (!to) points.push({ x: points.at(-1).x, y: height });
  }
  return { width, height, boxes, routes, ports };
}

/** Brings the ends of routes to the box: to its ports if it is open, else side by side. */
function attach(box, routes) {
  const ends = (side, at, toward) =>
    routes
      .filter((route) => route[side] === box)
      .map(({ port, points }) => ({ port, point: points.at(at), approach: points.at(toward).x }))
      .sort((a, b) => a.approach - b.approach);
  const [arriving, leaving] = [ends("to", -1, -2), ends("from", 0, 1)];
  const middle = box.x + box.width / 2;
  if (box.ports) {
    const offset = ({ port }) => box.ports.get(port) - box.width / 2;
    const all = [...arriving, ...leaving];
    box.isMirrored = all.reduce((sum, end) => sum + offset(end) * (end.approach - middle), 0) < 0;
    for (const end of all) end.point.x = middle + (box.isMirrored ? -offset(end) : offset(end));
  } else {
    const spacing = Math.min(ARROW_SPACING, (box.width - 24) / arriving.length);
    arriving.forEach(({ point }, i) => (point.x = middle + (i - (arriving.length - 1) / 2) * spacing));
  }
  for (const { to, from, points } of routes) {
    if (to === box) points.push({ x: points.at(-1).x, y: box.y });
    if (from === box) points.unshift({ x: points[0].x, y: box.y + box.height });
  }
}

const solutions = new Map();

/** The row of each box: ports on the first and the last, and a source just above its reader. */
function rowsOf(sizes, wires) {
  const rows = sizes.map(() => undefined);
  const rowOf = (index) => {
    if (rows[index] === undefined) {
      rows[index] = 0; // groups may read each other, which must not recurse for ever
      const above = wires.filter(({ to }) => to === index).map(({ from }) => rowOf(from));
      rows[index] = sizes[index].side === "top" ? 0 : Math.max(0, ...above) + 1;
    }
    return rows[index];
  };
  sizes.forEach((_, index) => rowOf(index));
  const bottom = Math.max(...rows.filter((_, index) => !sizes[index].side)) + 1;
  sizes.forEach(({ side }, index) => side === "bottom" && (rows[index] = bottom));
  for (const index of [...sizes.keys()].sort((a, b) => rows[b] - rows[a])) {
    const below = wires.filter(({ from }) => from === index).map(({ to }) => rows[to]);
    const feeds = wires.filter(({ to }) => to === index).length;
    if (!sizes[index].side && feeds < below.length) rows[index] = Math.max(rows[index], Math.min(...below) - 1);
  }
  return rows;
}

function solve(sizes, wires) {
  if (!sizes.length) return { width: 0, height: 0 };
  const rows = rowsOf(sizes, wires);
  const graph = new dagre.graphlib.Graph({ multigraph: true });
  graph.setGraph({ nodesep: 18, edgesep: 14, ranksep: 22 });
  sizes.forEach(({ width, height }, index) => graph.setNode(`${index}`, { width, height }));
  const edges = wires.map(({ from, to, labelWidth }, index) => {
    const label = { width: labelWidth, height: labelWidth && 16, labelpos: "c" };
    const edge = { ...label, minlen: rows[to] - rows[from] };
    if (edge.minlen > 0) graph.setEdge(`${from}`, `${to}`, edge, `${index}`);
    return edge;
  });
  dagre.layout(graph);

  const nodes = sizes.map((_, index) => graph.node(`${index}`));
  // A route runs straight down through each row of boxes, and bends only between rows.
  const depths = new Map();
  for (const { y, height } of nodes) depths.set(y, Math.max(depths.get(y) ?? 0, height / 2));
  const above = ({ x, y }) => ({ x, y: y - (depths.get(y) ?? 0) });
  const below = ({ x, y }) => ({ x, y: y + (depths.get(y) ?? 0) });
  const paths = wires.map(({ from, to }, index) => {
    const bends = edges[index].points?.slice(1, -1) ?? [];
    const points = [below(nodes[from]), ...bends.flatMap((bend) => [above(bend), below(bend)]), above(nodes[to])];
    const halfway = { x: (points[0].x + points.at(-1).x) / 2, y: (points[0].y + points.at(-1).y) / 2 };
    return { points, labelAt: edges[index].x === undefined ? halfway : edges[index] };
  });
  const corners = nodes.map(({ x, y, width, height }) => ({ x: x - width / 2, y: y - height / 2 }));
  // dagre's own size leaves out the bends.
  const xs = paths.flatMap(({ points }) => points.map(({ x }) => x));
  const left = xs.reduce((a, b) => Math.min(a, b), 0);
  const right = xs.reduce((a, b) => Math.max(a, b), graph.graph().width);
  for (const point of [...corners, ...paths.flatMap(({ points, labelAt }) => [labelAt, ...points])]) point.x -= left;
  return { width: right - left, height: graph.graph().height, corners, paths };
}
