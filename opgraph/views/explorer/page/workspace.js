// Charts of buffer lifetimes: kernels in order from left to right, and addresses upward.
import { byId, counted, formatBytes, html, svg } from "./dom.js";
import { data, lastStep } from "./data.js";

function chart(title, { size, kernels, buffers }, select) {
  // Shares of the whole, since SVG coordinates cannot hold large byte counts.
  const [across, up] = [100 / kernels, 100 / (size || 1)];
  const rectangles = buffers.map(({ type, offset, size: bytes, first, last, node }) =>
    svg(
      "rect",
      { x: first * across, y: 100 - (offset + bytes) * up, width: (last - first + 1) * across, height: bytes * up, click: () => select(node) },
      svg("title", {}, `${type}, ${formatBytes(bytes)} at offset ${offset.toLocaleString("en")}, from launch ${first} to ${last}`),
    ),
  );
  const plot = buffers.length
    ? svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": title }, rectangles)
    : html("p", { class: "empty note" }, "No buffer: nothing waits in the workspace between kernels.");
  return html(
    "figure",
    {},
    html("figcaption", {}, html("span", { class: "aside" }, `↑ ${formatBytes(size)}`), title),
    plot,
    html("p", { class: "note" }, html("span", { class: "aside" }, `${counted(kernels, "launch", "launches")} →`), counted(buffers.length, "buffer")),
  );
}

export function showWorkspaces(goToNode) {
  const selectIn = (step) => (node) => node !== null && goToNode(node, step);
  byId("charts").append(
    chart("As written, within calls (910B model)", data.workspaces.written, selectIn(0)),
    chart("Fully fused, between kernels", data.workspaces.fused, selectIn(lastStep)),
  );
}
