// The panel of details: about the selected node or group, or else about the step.
import { byId, counted, ensure, formatBytes, formatDuration, html, joined } from "./dom.js";
import {
  anyVersionOf,
  changesAt,
  codeOf,
  data,
  declinedAt,
  isTensor,
  lastStep,
  launchesOfCall,
  launchesOfNode,
  nodesAt,
  sourceOf,
} from "./data.js";
import { contentsOf, workOf } from "./faces.js";

const MOST_LINKS = 4;
const MOST_CARDS = 12;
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
  part: "Part of a long group",
};

const code = (content) => html("code", {}, content);
const note = (content) => content && html("p", { class: "note" }, content);
const card = (style, ...parts) => html("div", { class: `card ${style}` }, parts);
const heading = (kind, name, ...rest) =>
  html("section", {}, html("h2", {}, kind), html("h3", {}, name), rest);

/** Nothing where there is nothing to say. */
function section(title, ...parts) {
  return parts.flat(Infinity).some(Boolean) && html("section", {}, html("h2", {}, title), parts);
}

function definitions(pairs) {
  return (
    pairs.length > 0 &&
    html(
      "dl",
      {},
      pairs.map(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]),
    )
  );
}

const codeDefinitions = (record = {}) =>
  definitions(Object.entries(record).map(([name, value]) => [name, code(value)]));

/** The first few, and a button for the next. */
function firstFew(items, most, show) {
  const showMore = ({ target }) =>
    target.replaceWith(...firstFew(items.slice(most), 10 * most, show));
  const more =
    items.length > most &&
    html("button", { class: "link", click: showMore }, `${items.length - most} more…`);
  return [...items.slice(0, most).map(show), more].filter(Boolean);
}

export class Inspector {
  constructor(explorer) {
    this.explorer = explorer;
  }

  show(item) {
    this.step = this.explorer.options.step;
    const sections = !item
      ? this.#aboutStep()
      : item.children
        ? this.#aboutGroup(item)
        : this.#aboutNode(item);
    byId("inspector").replaceChildren(...sections.flat().filter(Boolean));
    byId("inspector").scrollTop = 0;
  }

  #link(id) {
    return html(
      "button",
      { class: "link", click: () => this.explorer.goToNode(id) },
      anyVersionOf(id).name,
    );
  }

  #links(ids) {
    const row = (id) => {
      const call = data.calls[anyVersionOf(id).call];
      return html(
        "p",
        { class: "row" },
        this.#link(id),
        html("span", { class: "note" }, call?.module || joined([call?.api, sourceOf(call)])),
      );
    };
    return ids.length > 0 && html("div", {}, firstFew(ids, MOST_LINKS, row));
  }

  #aboutStep() {
    const { name, kernels } = data.steps[this.step];
    const nodes = [...nodesAt(this.step).values()].filter((node) => !isTensor(node));
    const sizes = joined([
      counted(nodes.length, "node"),
      kernels.length && counted(kernels.length, "fused kernel"),
    ]);
    const isDocumented = this.step === 0 && name === "documented";
    const onAiCpu = data.launches.filter(
      ({ core, node }) => core === "AI CPU" && anyVersionOf(node),
    );
    const refusals = new Set(data.calls.map(({ refusal }) => refusal).filter(Boolean));
    return [
      heading(`Step ${this.step} of ${lastStep}`, name, note(sizes)),
      isDocumented &&
        html(
          "p",
          {},
          "Each call as CANN documents it, with every cast and copy, even those that do nothing.",
        ),
      section("Rules, and why they are exact", this.#firedRules()),
      this.step === 0 && [
        section(
          `Refused by the ${data.chip}`,
          firstFew([...refusals], MOST_CARDS, (refusal) => card("alarm", refusal)),
        ),
        section(`Runs on the ${data.chip}'s AI CPU`, this.#links(onAiCpu.map(({ node }) => node))),
        this.#opaqueSection(nodes),
      ],
      this.step === lastStep && this.#declinedSections(data.declined, true),
      note(
        `Select a node or a group for details${kernels.length ? ", or a kernel for its code" : ""}.`,
      ),
    ];
  }

  #opaqueSection(nodes) {
    const ids = nodes.filter(isOpaque).map(({ id }) => id);
    return section("Opaque calls, which no figure counts", this.#links(ids));
  }

  #firedRules() {
    const firingsOf = new Map();
    for (const firing of data.steps[this.step].firings)
      ensure(firingsOf, firing.rule, () => []).push(firing);
    return [...firingsOf].map(([rule, firings]) => {
      const places = this.#links(firings.flatMap(({ at }) => at).filter(anyVersionOf));
      return ruleCard(rule, `${firings.length}×`, places);
    });
  }

  #declinedSections(declined, withLinks) {
    const titles = { casts: "Why a cast stays", fuse: "Why not fused further" };
    const sections = new Map();
    for (const entry of declined) {
      const cases = ensure(sections, titles[entry.pass] ?? "Rewrites declined", () => new Map());
      ensure(cases, `${entry.reason} ${entry.witness}`, () => []).push(entry);
    }
    const caseCard = (entries) => {
      const [{ reason, witness }] = entries;
      const proof = witness && html("p", {}, html("b", {}, "Proof: "), code(witness));
      return card(
        witness ? "witness" : "",
        html("p", {}, reason),
        proof,
        withLinks && this.#links(entries.map(({ node }) => node).filter(anyVersionOf)),
      );
    };
    return [...sections].map(([title, cases]) =>
      section(title, firstFew([...cases.values()], MOST_CARDS, caseCard)),
    );
  }

  #aboutNode({ node, status }) {
    const typeOf = (type) => code(data.types[type].full);
    const operands = node.operands.map(({ id, type, constant }) => [
      constant ? code(constant) : this.#link(id),
      typeOf(type),
    ]);
    const readers = [...nodesAt(this.step).values()].filter((reader) =>
      reader.operands.some(({ id }) => id === node.id),
    );
    const kernel = data.steps[this.step].kernels.findIndex((ids) => ids.includes(node.id));
    return [
      heading(joined([ROLES[node.role], status]), node.name, node.types.map(typeOf)),
      section("What the passes do to it", this.#fate(node.id)),
      this.#declinedSections(declinedAt(node.id), false),
      section("Attributes", codeDefinitions(node.attrs)),
      section(
        "Operands",
        firstFew(operands, MOST_CARDS, (parts) => html("p", { class: "row wraps" }, parts)),
      ),
      section("Read by", this.#links(readers.map(({ id }) => id))),
      !isTensor(node) && launchSection(launchesOfNode(node.id), launchlessReason(node)),
      callSection(data.calls[node.call], true),
      kernel >= 0 && codeSection(kernel),
    ];
  }

  /** This step's change, and the steps that add and remove the node. */
  #fate(id) {
    return [...data.steps.keys()].map((step) => {
      const { status, rule } = changesAt(step).get(id) ?? {};
      if (!status || (status === "changed" && step !== this.step)) return undefined;
      const when = `${status} in step ${step}`;
      const link = html(
        "button",
        { class: "link", click: () => this.explorer.goToNode(id, step) },
        when,
      );
      if (rule !== undefined) return ruleCard(rule, step === this.step ? when : link);
      return card("", `Changed in step ${step}: an earlier rewrite gave it another layout.`);
    });
  }

  #aboutGroup(group) {
    const nodes = workOf(group);
    const launches =
      group.kind === "call"
        ? launchesOfCall(group.call)
        : nodes.flatMap(({ id }) => launchesOfNode(id));
    const isKernel = group.kind === "kernel";
    const calls = [...new Set(nodes.map(({ call }) => data.calls[call]))].filter(
      (call) => call?.api,
    );
    const callLine = (call) =>
      html("p", { class: "row" }, call.api, html("span", { class: "note" }, sourceOf(call)));
    return [
      heading(KINDS[group.kind], group.path ?? group.name, note(contentsOf(group))),
      isKernel && codeSection(group.kernel),
      isKernel &&
        this.#declinedSections(
          nodes.flatMap(({ id }) => declinedAt(id)),
          true,
        ),
      group.kind === "call"
        ? callSection(data.calls[group.call], false)
        : section("Calls", firstFew(calls, MOST_CARDS, callLine)),
      !isKernel && launchSection(launches, nodes.some(isOpaque) ? OPAQUE : "No kernel."),
      !isKernel && this.#opaqueSection(nodes),
    ];
  }
}

function ruleCard(rule, aside, ...rest) {
  const { name, why } = data.rules[rule];
  return card(
    "",
    html("p", { class: "row wraps" }, html("b", {}, name), html("span", { class: "note" }, aside)),
    why && html("p", {}, why),
    rest,
  );
}

const isOpaque = ({ role }) => role === "opaque";

function launchlessReason(node) {
  if (isOpaque(node)) return OPAQUE;
  return nodesAt(0).has(node.id)
    ? "No kernel of its own."
    : "A pass made this node; its call shows what runs as written.";
}

function launchSection(launches, otherwise) {
  const launchCard = ({ name, core, cause, bytes, duration }) =>
    card(
      core === "AI CPU" ? "alarm" : "",
      code(name),
      note(
        joined([
          core === "unknown" ? "core unknown" : core,
          formatDuration(duration),
          `${formatBytes(bytes)} moved`,
          cause.replaceAll("`", ""),
        ]),
      ),
    );
  const total = launches.reduce((sum, { duration }) => sum + duration, 0);
  // A short list reads best in launch order; one that is cut off must begin with the costliest.
  const shown =
    launches.length > MOST_CARDS ? [...launches].sort((a, b) => b.duration - a.duration) : launches;
  const title = `On the ${data.chip}, as written (a model)`;
  return section(
    title,
    launches.length > 1 &&
      note(`${formatDuration(total)} in ${counted(launches.length, "kernel")}`),
    launches.length ? firstFew(shown, MOST_CARDS, launchCard) : note(otherwise),
  );
}

function callSection(call, withName) {
  if (!call) return undefined;
  const facts = Object.entries({
    call: withName && call.api,
    module: call.module,
    Operator: call.decomposed,
  });
  return [
    section(
      "Source",
      definitions(facts.filter(([, value]) => value)),
      call.file && html("p", { title: call.file }, sourceOf(call)),
      call.quote && html("pre", {}, call.quote),
      call.refusal && card("alarm", `The ${data.chip} refuses it: ${call.refusal}`),
    ),
    section("Arguments of the call", codeDefinitions(call.arguments)),
  ];
}

function codeSection(kernel) {
  const title = `Generated code of kernel ${kernel} (CPU)`;
  if (!data.code.kernels[kernel]?.length) {
    return section(
      title,
      note(
        data.code.error ??
          "None of its own: it runs in NumPy, as a sort does, or within another kernel.",
      ),
    );
  }
  const listing = html("pre", { class: "code", tabindex: 0 });
  codeOf(kernel).then((content) => (listing.textContent = content));
  const enlarge = () => {
    byId("listing").querySelector("pre").textContent = listing.textContent;
    byId("listing").showModal();
  };
  return section(title, listing, html("button", { click: enlarge }, "Enlarge"));
}
