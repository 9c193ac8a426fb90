// The pieces that the panels are built of.
import { counted, ensure, formatDuration, html, joined } from "./dom.js";
import { anyVersionOf, data, sourceOf } from "./data.js";

export const MOST_LINKS = 3;
export const MOST_CARDS = 12;

export const code = (content) => html("code", {}, content);
export const note = (content) => content && html("p", { class: "note" }, content);
export const card = (style, ...parts) => html("div", { class: `card ${style}` }, parts);
export const link = (name, click) => html("button", { class: "link", click }, name);
export const heading = (kind, name, ...rest) =>
  html("section", {}, html("h2", {}, kind), html("h3", {}, name), rest);
export const row = (main, aside) =>
  html("p", { class: "row" }, main, html("span", { class: "note", title: aside }, aside));

/** Nothing where there is nothing to say. */
export function section(title, ...parts) {
  return parts.flat(Infinity).some(Boolean) && html("section", {}, html("h2", {}, title), parts);
}

/** The first few, and a button for the next. */
export function firstFew(items, most, show) {
  const showMore = ({ target }) =>
    target.replaceWith(...firstFew(items.slice(most), 10 * most, show));
  const more = items.length > most && link(`${items.length - most} more…`, showMore);
  return [...items.slice(0, most).map(show), more].filter(Boolean);
}

export const whereIs = (call) => call?.module || joined([call?.api, sourceOf(call)]);

export const nodeLink = (explorer, id) => link(anyVersionOf(id).name, () => explorer.goToNode(id));

export function linkList(items, show) {
  return items.length > 0 && html("div", {}, firstFew(items, MOST_LINKS, show));
}

export function nodeLinks(explorer, ids) {
  return linkList(ids, (id) =>
    row(nodeLink(explorer, id), whereIs(data.calls[anyVersionOf(id).call])),
  );
}

export function opaqueSection(explorer, nodes) {
  const ids = nodes.filter(({ role }) => role === "opaque").map(({ id }) => id);
  return section("Opaque calls, which no figure counts", nodeLinks(explorer, ids));
}

export function ruleCard(rule, aside, ...rest) {
  const { name, why } = data.rules[rule];
  return card(
    "",
    html("p", { class: "row wraps" }, html("b", {}, name), html("span", { class: "note" }, aside)),
    why && html("p", {}, why),
    rest,
  );
}

/** A link to each of the calls that have these numbers. */
export function callLinks(explorer, numbers) {
  return linkList(numbers, (number) => {
    const call = data.calls[number];
    const name = sourceOf(call) || call.api || call.operator || "the call";
    return row(
      link(name, () => explorer.goToWork(call)),
      call.module,
    );
  });
}

function adviceCard(explorer, { text, write, mark, saving, times, exceptions, calls }) {
  const { duration_us: time, kernels } = saving;
  const count = `${counted(Math.abs(kernels), "kernel")} ${kernels < 0 ? "more" : "fewer"}`;
  const uses = times > 1 ? ` over ${times} uses` : "";
  return card(
    "advice",
    html("b", {}, `Saves an estimated ${formatDuration(time)}`),
    note(joined([count + uses, mark])),
    html("p", {}, text),
    write && html("pre", {}, write),
    exceptions && note(`Not for ${counted(exceptions, "other such call")} from this line.`),
    callLinks(
      explorer,
      calls.toSorted((a, b) => a - b),
    ),
  );
}

/** `numbers` are places in `data.advice`, in any order and perhaps repeated. */
export function adviceSection(explorer, numbers) {
  const wanted = new Set(numbers);
  const edits = data.advice.filter((_, number) => wanted.has(number));
  return section(
    "Advice",
    firstFew(edits, MOST_LINKS, (edit) => adviceCard(explorer, edit)),
  );
}

/** With an explorer, each card leads to its nodes. */
export function declinedSections(declined, explorer) {
  const titles = { casts: "Why a cast stays", fuse: "Why not fused further" };
  const sections = new Map();
  for (const entry of declined) {
    const cases = ensure(sections, titles[entry.pass] ?? "Rewrites declined", () => new Map());
    ensure(cases, `${entry.reason} ${entry.witness}`, () => []).push(entry);
  }
  const caseCard = (entries) => {
    const [{ reason, witness }] = entries;
    return card(
      witness ? "witness" : "",
      html("p", {}, reason),
      witness && html("p", {}, html("b", {}, "Proof: "), code(witness)),
      explorer && nodeLinks(explorer, entries.map(({ node }) => node).filter(anyVersionOf)),
    );
  };
  return [...sections].map(([title, cases]) =>
    section(title, firstFew([...cases.values()], MOST_CARDS, caseCard)),
  );
}
