// What is written on a node or a group, and how much room that takes.
import { ensure, joined } from "./dom.js";
import { data, isOnAiCpu, isTensor, refusalsOf, sourceOf } from "./data.js";
import { timeText, totalsOf, totalsText } from "./costs.js";
import { ancestors, leavesOf } from "./scene.js";

export const SIGNS = { removed: "−", added: "+", changed: "~" };
export const TOGGLE_WIDTH = 26;
const LONGEST_TEXT = 44;

const pen = document.createElement("canvas").getContext("2d");
const family = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
const FONTS = {
  title: `600 13px ${family("--sans")}`,
  quiet: `13px ${family("--sans")}`,
  detail: `11px ${family("--sans")}`,
  badge: `700 10px ${family("--sans")}`,
  type: `10.5px ${family("--mono")}`,
};
const widths = new Map();

export function textWidth(text, font) {
  return ensure(widths, `${font} ${text}`, () => {
    pen.font = FONTS[font];
    return Math.ceil(pen.measureText(text).width);
  });
}

function shortened(text, keepEnd = false) {
  const characters = [...text];
  if (characters.length <= LONGEST_TEXT) return text;
  const kept = LONGEST_TEXT - 1;
  return keepEnd
    ? `…${characters.slice(-kept).join("")}`
    : `${characters.slice(0, kept).join("")}…`;
}

function nodeDetail({ operands, gist }) {
  const hasConstant = operands.some(({ constant }) => constant);
  return joined(
    [hasConstant && `(${operands.map(({ constant }) => constant ?? "•").join(", ")})`, gist],
    " ",
  );
}

/** The nodes of a group that the step keeps, without inputs and outputs. */
export function workOf(group) {
  const kept = leavesOf(group).filter(
    ({ status, node }) => status !== "removed" && !isTensor(node),
  );
  return kept.map(({ node }) => node);
}

const hasOpaque = (group) => workOf(group).some(({ role }) => role === "opaque");

export const figuresOf = (group) => totalsText(totalsOf(group.launches), hasOpaque(group));

function groupDetail(group, isOpen) {
  const time = group.launches.length && timeText(totalsOf(group.launches).time, hasOpaque(group));
  if (isOpen) return joined([time, shortened(sourceOf(data.calls[group.call]))]);
  if (group.kind !== "kernel") return figuresOf(group);
  const names = workOf(group)
    .filter(({ role }) => role !== "view")
    .map(({ name }) => name);
  return shortened(joined([time, ...names]));
}

/** How many of the entries have each status: [{status, text}]. */
export function tally(entries) {
  const counts = Object.keys(SIGNS).map((status) => [
    status,
    entries.filter((x) => x.status === status).length,
  ]);
  return counts
    .filter(([, count]) => count)
    .map(([status, count]) => ({ status, text: SIGNS[status] + count.toLocaleString("en") }));
}

function badgesOf(item, isOpen) {
  if (isOpen) return [];
  const leaves = leavesOf(item);
  const badges = item.children ? tally(leaves) : [];
  if (item.status) badges.push({ status: item.status, text: SIGNS[item.status] });
  if (leaves.some(({ node }) => isOnAiCpu(node))) badges.push({ status: "alarm", text: "AI CPU" });
  if (leaves.some(({ node }) => refusalsOf(node).length))
    badges.push({ status: "alarm", text: "refused" });
  return badges;
}

export const nameOf = (item) => item.name ?? item.node.name;

/** A weight's name need not repeat the path of the module that it is drawn in. */
function titleOf(item) {
  const path = item.node?.role === "weight" && ancestors(item).find((group) => group.path)?.path;
  const repeats = path && nameOf(item).startsWith(`${path.replace(/\W/g, "_")}_`);
  return shortened(nameOf(item).slice(repeats ? path.length + 1 : 0), true);
}

/** For an open group, the size is that of its heading. */
export function faceOf(item, isOpen) {
  const title = titleOf(item);
  const detail = item.children ? groupDetail(item, isOpen) : shortened(nodeDetail(item.node));
  const isQuiet = ["idle", "view", "weight"].includes(item.node?.role) || item.status === "removed";
  const [titleWidth, detailWidth] = [
    textWidth(title, isQuiet ? "quiet" : "title"),
    textWidth(detail, "detail"),
  ];
  const face = { title, detail, titleWidth, badges: badgesOf(item, isOpen) };
  if (isOpen)
    return {
      ...face,
      width: TOGGLE_WIDTH + titleWidth + detailWidth + (detail ? 14 : 6),
      height: 28,
    };
  if (item.children)
    return {
      ...face,
      width: TOGGLE_WIDTH + Math.max(titleWidth, detailWidth, 80) + 14,
      height: 44,
    };
  return {
    ...face,
    width: Math.max(textWidth(title, "title") + (detail ? detailWidth + 7 : 0) + 26, 56),
    height: 26,
    detailWidth,
  };
}
