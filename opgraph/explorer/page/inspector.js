// The panel of details: about the selected node or group, or else about the step.
import { byId, counted, formatBytes, formatDuration, html, joined } from "./dom.js";
import {
  changesAt,
  codeOf,
  data,
  declinedAt,
  isTensor,
  launchesOfLine,
  launchesOfModule,
  launchesOfNode,
  nodesAt,
  refusalsOf,
  sourceOf,
} from "./data.js";
import {
  MOST_CARDS,
  MOST_LINKS,
  adviceSection,
  card,
  code,
  declinedSections,
  firstFew,
  heading,
  link,
  linkList,
  nodeLink,
  nodeLinks,
  note,
  opaqueSection,
  row,
  ruleCard,
  section,
  whereIs,
} from "./cards.js";
import { adviceOn, byTime, timeNameAt, totalsOf, totalsText } from "./costs.js";
import { figuresOf, workOf } from "./faces.js";
import { aboutStep } from "./overview.js";

const ROLES = {
  input: "Input",
  weight: "Weight",
  output: "Output",
  cast: "Changes the dtype",
  copy: "Copies memory",
  idle: "Does nothing here",
  view: "Computes nothing",
  work: "l0 primitive",
  opaque: "Not mapped to aclnn calls",
};
const OPAQUE = "The kernels and time of an opaque call are unknown.";
const KINDS = {
  module: "Module",
  call: "aclnn call",
  kernel: "Fused kernel",
  run: "Outside the inner modules",
  part: "Part of a long group",
};

export function showDetails(explorer) {
  const item = explorer.selected;
  const sections = item
    ? [
        link("← Overview", () => explorer.select(undefined)),
        (item.children ? aboutGroup : aboutNode)(explorer, item),
      ]
    : aboutStep(explorer);
  byId("inspector").replaceChildren(...sections.flat(Infinity).filter(Boolean));
  byId("inspector").scrollTop = 0;
}

function definitions(pairs) {
  const entries = pairs.map(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]);
  return entries.length > 0 && html("dl", {}, entries);
}

const codeDefinitions = (record = {}) =>
  definitions(Object.entries(record).map(([name, value]) => [name, code(value)]));

function aboutNode(explorer, { node, status }) {
  const typeOf = (type) => code(data.types[type].full);
  const operands = node.operands.map(({ id, type, constant }) => [
    constant ? code(constant) : nodeLink(explorer, id),
    typeOf(type),
  ]);
  const readers = [...nodesAt(explorer.options.step).values()].filter((reader) =>
    reader.operands.some(({ id }) => id === node.id),
  );
  const launches = launchesOfNode(node.id);
  const fused = explorer.scene.fusedGroupOf.get(node.id);
  return [
    heading(joined([ROLES[node.role], status]), node.name, node.types.map(typeOf)),
    refusalCards([node]),
    declinedSections(declinedAt(node.id)),
    !isTensor(node) && launchSection(launches, launchlessReason(node)),
    [...new Set(launches.map(({ line }) => line))].map((line) => lineSection(explorer, line)),
    adviceSection(explorer, adviceOn(launches)),
    section("What the passes do to it", fate(explorer, node.id)),
    section("Attributes", codeDefinitions(node.attrs)),
    section(
      "Operands",
      firstFew(operands, MOST_CARDS, (parts) => html("p", { class: "row wraps" }, parts)),
    ),
    section(
      "Read by",
      nodeLinks(
        explorer,
        readers.map(({ id }) => id),
      ),
    ),
    callSection(data.calls[node.call], true),
    fused && codeSection(fused),
  ];
}

/** This step's change, and the steps that add and remove the node. */
function fate(explorer, id) {
  return [...data.steps.keys()].map((step) => {
    const isCurrent = step === explorer.options.step;
    const { status, rule } = changesAt(step).get(id) ?? {};
    if (!status || (status === "changed" && !isCurrent)) return undefined;
    const when = `${status} in step ${step}`;
    if (rule !== undefined)
      return ruleCard(rule, isCurrent ? when : link(when, () => explorer.goToNode(id, step)));
    return card("", `Changed in step ${step}: an earlier rewrite gave it another layout.`);
  });
}

function aboutGroup(explorer, group) {
  const nodes = workOf(group);
  const calls = [...new Set(nodes.map(({ call }) => data.calls[call]))].filter((x) => x?.api);
  const callRow = (call) =>
    row(
      link(call.api, () => explorer.goToWork(call)),
      sourceOf(call),
    );
  const isCall = group.kind === "call";
  return [
    heading(
      KINDS[group.kind],
      group.path ?? group.name,
      html("p", { class: "totals" }, figuresOf(group)),
      note(`${counted(nodes.length, "node")}; ${timeNameAt(explorer.options.step)}`),
    ),
    refusalCards(nodes),
    group.kind === "kernel" && [
      codeSection(group.fused),
      declinedSections(
        nodes.flatMap(({ id }) => declinedAt(id)),
        explorer,
      ),
    ],
    !explorer.scene.isFused && writtenCosts(explorer, group),
    isCall
      ? callSection(data.calls[group.call], false)
      : section("Calls", firstFew(calls, MOST_LINKS, callRow)),
    opaqueSection(explorer, nodes),
  ];
}

function writtenCosts(explorer, { kind, path, launches }) {
  const ofLine = Map.groupBy(launches, ({ line }) => line);
  const lines = [...ofLine].map(([line, own]) => ({ line, own, ...totalsOf(own) }));
  const lineRow = ({ line, own, ...totals }) =>
    row(
      link(sourceOf(data.lines[line]), () => explorer.goToWork(byTime(own)[0])),
      totalsText(totals),
    );
  const direct = path && launches.find(({ call }) => data.calls[call].module === path);
  return [
    direct && moduleSection(explorer, direct.module),
    kind === "call"
      ? launchSection(launches, "No kernel.")
      : section("Its costliest lines", linkList(byTime(lines).filter(hasSource), lineRow)),
    adviceSection(explorer, adviceOn(launches)),
  ];
}

const hasSource = ({ line }) => data.lines[line].file;

/** A row of the ranking of modules, with a link to each module that it counts. */
function moduleSection(explorer, number) {
  const module = data.modules[number];
  const ofPath = Map.groupBy(launchesOfModule(number), ({ call }) => data.calls[call]?.module);
  const moduleRow = ([path, own]) =>
    row(
      link(path, () => explorer.goToModuleOf(own[0])),
      formatDuration(totalsOf(own).time),
    );
  return section(
    "In the ranking, without inner modules",
    html("p", {}, module.name),
    note(totalsText(module)),
    ofPath.size > 1 && linkList([...ofPath], moduleRow),
  );
}

/** A row of the ranking of lines, with a link to each of its kernels. */
function lineSection(explorer, number) {
  const line = data.lines[number];
  const launchRow = (launch) =>
    row(
      link(launch.name.split("_").at(-1), () => explorer.goToWork(launch)),
      joined([formatDuration(launch.time), whereIs(data.calls[launch.call])]),
    );
  return (
    line.file &&
    section(
      "The line that causes it",
      html("p", { title: line.file }, sourceOf(line)),
      line.quote && html("pre", {}, line.quote),
      note(totalsText(line)),
      line.kernels > 1 && linkList(byTime(launchesOfLine(number)), launchRow),
    )
  );
}

function refusalCards(nodes) {
  const refusals = [...new Set(nodes.flatMap(refusalsOf))];
  return firstFew(refusals, MOST_LINKS, (x) => card("alarm", `The ${data.chip} refuses it: ${x}`));
}

function launchlessReason(node) {
  if (node.role === "opaque") return OPAQUE;
  return nodesAt(0).has(node.id)
    ? "No kernel of its own."
    : "A pass made this node; its call shows what runs as written.";
}

function launchCard({ name, core, cause, bytes, time, estimate, unmatched }) {
  const measured = unmatched ? "not in the profile" : `${formatDuration(time)} measured`;
  return card(
    core === "AI CPU" ? "alarm" : "",
    code(name),
    note(
      joined([
        core === "unknown" ? "core unknown" : core,
        data.profile ? `${measured}, ${formatDuration(estimate)} estimated` : formatDuration(time),
        `${formatBytes(bytes)} moved`,
        cause.replaceAll("`", ""),
      ]),
    ),
  );
}

function launchSection(launches, otherwise) {
  // A short list reads best in launch order; one that is cut off must begin with the costliest.
  const shown = launches.length > MOST_CARDS ? byTime(launches) : launches;
  return section(
    `On the ${data.chip}, as written (a model)`,
    launches.length ? firstFew(shown, MOST_CARDS, launchCard) : note(otherwise),
  );
}

function callSection(call, withName) {
  if (!call) return undefined;
  const facts = Object.entries({
    call: withName && call.api,
    module: call.module,
    [call.decomposed ? "part of" : "operator"]: call.operator,
  });
  return [
    section(
      "Source",
      definitions(facts.filter(([, value]) => value)),
      call.file && html("p", { title: call.file }, sourceOf(call)),
      call.quote && html("pre", {}, call.quote),
    ),
    section("Arguments of the call", codeDefinitions(call.arguments)),
  ];
}

function codeSection(fused) {
  const title = `Generated code of ${fused.name} (CPU)`;
  if (!fused.code.length) {
    const why = "None of its own: it runs in NumPy, as a sort does, or within another kernel.";
    return section(title, note(data.fused.error ?? why));
  }
  const listing = html("pre", { class: "code", tabindex: 0 });
  codeOf(fused).then((content) => (listing.textContent = content));
  const enlarge = () => {
    byId("listing").querySelector("pre").textContent = listing.textContent;
    byId("listing").showModal();
  };
  return section(title, listing, html("button", { click: enlarge }, "Enlarge"));
}
