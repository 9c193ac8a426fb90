// Which nodes and groups of a step a query finds, and in which order.
import { joined } from "./dom.js";
import { data, isOnAiCpu, launchesOfNode, refusalsOf, sourceOf } from "./data.js";
import { SIGNS, nameOf } from "./faces.js";

/** The marks that also say which of a node's kernels are meant. */
const KERNEL_MARKS = new Map([
  ["cast", ({ casts }) => casts],
  ["copy", ({ copies }) => copies],
  ["ai-cpu", ({ core }) => core === "AI CPU"],
]);
const isOrLaunches = (role) => (item) =>
  item.node.role === role || item.launches.some(KERNEL_MARKS.get(role));

/** These words find the nodes that are so, not those that have the word in some name. */
const MARKS = new Map([
  ["cast", isOrLaunches("cast")],
  ["copy", isOrLaunches("copy")],
  ["no-op", ({ node }) => node.role === "idle"],
  ["refused", ({ node }) => refusalsOf(node).length > 0],
  ["ai-cpu", ({ node }) => isOnAiCpu(node)],
  ...Object.keys(SIGNS).map((status) => [status, (item) => item.status === status]),
]);
const SPELLINGS = [
  [/\bcopies\b/g, "copy"],
  [/\bcasts\b/g, "cast"],
  [/\bno-?ops?\b/g, "no-op"],
  [/\bai ?cpu\b/g, "ai-cpu"],
  [/\b(?:torch\.ops\.)?aten(?:\.|::)(\w+)(?:\.\w+)?/g, "aten::$1"], // without the overload
];

const plain = (content) => content.toLowerCase().replaceAll("_", "."); // a weight's name has _ for each dot

export function contextOf({ node, call, path }) {
  const origin = data.calls[node?.call ?? call];
  return joined([
    node && data.types[node.types[0]].short,
    node && origin?.api,
    path ?? origin?.module,
    sourceOf(origin),
  ]);
}

const ownText = (item) => joined([nameOf(item), item.path, item.node?.gist]);

function wholeText(item) {
  const { node } = item;
  const origin = data.calls[node?.call ?? item.call];
  const ofNode = node
    ? [node.role, data.types[node.types[0]].full, ...launchesOfNode(node.id).map((x) => x.name)]
    : [];
  return joined([ownText(item), contextOf(item), origin?.operator, origin?.quote, ...ofNode]);
}

/**
 * Each match is {item, launches}, with those of its kernels that the query means.
 * The best first: those that the query names, and last the nodes that do nothing.
 */
export function matchesOf(scene, query) {
  const spelt = SPELLINGS.reduce((text, [from, to]) => text.replace(from, to), query.toLowerCase());
  const words = plain(spelt).split(/\s+/).filter(Boolean);
  // No cast or copy is also a no-op, so beside that mark the two words are parts of names.
  const isMark = (word) =>
    MARKS.has(word) && !(words.includes("no-op") && ["cast", "copy"].includes(word));
  const marks = words.filter(isMark).map((word) => MARKS.get(word));
  const hasWords = (text) => words.every((word) => isMark(word) || plain(text).includes(word));
  const isNamed = (text) => `.${plain(text)}`.endsWith(`.${words.join(" ")}`);
  const rank = (item) => {
    const operator = data.calls[item.node?.call ?? item.call]?.operator ?? "";
    const tests = [
      item.path ? isNamed(item.path) : plain(nameOf(item)) === words.join(" ") && !marks.length,
      item.node?.role !== "idle",
      hasWords(ownText(item)) || isNamed(operator),
      Boolean(item.children),
    ];
    return tests.reduce((score, passes) => 2 * score + passes, 0);
  };
  const found = [...scene.items.values()].filter(
    (item) => marks.every((has) => item.node && has(item)) && hasWords(wholeText(item)),
  );
  const ranks = new Map(found.map((item) => [item, rank(item)]));
  const kinds = words.filter(isMark).flatMap((word) => KERNEL_MARKS.get(word) ?? []);
  const isMeant = (launch) => !kinds.length || kinds.some((isOfKind) => isOfKind(launch));
  return found
    .sort((a, b) => ranks.get(b) - ranks.get(a))
    .map((item) => ({ item, launches: item.launches.filter(isMeant) }));
}
