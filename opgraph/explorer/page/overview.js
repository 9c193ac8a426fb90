// The details of a step, which show while nothing is selected.
import { counted, formatBytes, formatDuration, html, joined } from "./dom.js";
import { anyVersionOf, data, isFused, lastStep, workAt } from "./data.js";
import {
  MOST_CARDS,
  adviceSection,
  callLinks,
  card,
  declinedSections,
  firstFew,
  heading,
  link,
  linkList,
  nodeLinks,
  note,
  opaqueSection,
  row,
  ruleCard,
  section,
  whereIs,
} from "./cards.js";
import { timeText } from "./costs.js";

const DOCUMENTED =
  "Each call as CANN documents it, with every cast and copy, even those that do nothing.";
const COST_COLUMNS = {
  "as written": "The kernels that CANN launches for these calls",
  [`${data.chip} today`]: "After the rewrites that leave every call an accepted aclnn call",
  "fully fused": `After the passes, if the ${data.chip} could launch fused kernels; its casts are inside them`,
};

export function aboutStep(explorer) {
  const { step } = explorer.options;
  const { name } = data.steps[step];
  const sizes = joined([counted(workAt(step).length, "node"), isFused(step) && fusedKernelsText()]);
  return [
    heading(
      `Step ${step} of ${lastStep}`,
      name,
      note(sizes),
      step === 0 && name === "documented" && note(DOCUMENTED),
    ),
    section("Rules, and why they are exact", firedRules(explorer, step)),
    section("Before and after", costTable(), peakMemory(explorer), assumptions()),
    step === 0 && [
      section(`Refused by the ${data.chip}`, callCards(explorer, "refusal", "alarm")),
      adviceSection(explorer, data.advice.keys()),
      section(`Runs on the ${data.chip}'s AI CPU`, aiCpuLinks(explorer)),
      section("The host waits for the device", callCards(explorer, "wait", "")),
      opaqueSection(explorer, workAt(step)),
    ],
    step === lastStep && declinedSections(data.declined, explorer),
    note(
      `Select a node or a group for details${isFused(step) ? ", or a kernel for its code" : ""}.`,
    ),
  ];
}

function fusedKernelsText() {
  const { launches, groups } = data.fused;
  const undrawn = launches.length - groups.flatMap((group) => group.launches).length;
  const whole = counted(launches.length, "fused kernel");
  return joined([whole, undrawn && `with ${undrawn} for plain copies, which are not drawn`], ", ");
}

function firedRules(explorer, step) {
  const firingsOf = Map.groupBy(data.steps[step].firings, ({ rule }) => rule);
  return [...firingsOf].map(([rule, firings]) => {
    const places = nodeLinks(explorer, firings.flatMap(({ at }) => at).filter(anyVersionOf));
    return ruleCard(rule, `${firings.length}×`, places);
  });
}

function costTable() {
  const plain = (number) => number.toLocaleString("en");
  const costRow = (name, field, format) =>
    html(
      "tr",
      {},
      html("th", { scope: "row" }, name),
      data.costs.map((cost) => html("td", { title: plain(cost[field]) }, format(cost[field]))),
    );
  const columns = Object.entries(COST_COLUMNS).map(([name, title]) =>
    html("th", { scope: "col", title }, name),
  );
  return html(
    "table",
    { id: "costs" },
    html("tr", {}, html("td"), columns),
    costRow(data.profile ? "est. time" : "time", "duration_us", (x) => timeText(x, data.opaque)),
    costRow("kernels", "kernels", plain),
    costRow("casts", "casts", plain),
    costRow("moved", "bytes_moved", formatBytes),
    costRow("workspace", "workspace", formatBytes),
    costRow("temporaries", "temporaries", formatBytes),
  );
}

function peakMemory(explorer) {
  const peak = link(data.memory.peak, () => explorer.memory.show("device"));
  return html("p", { id: "peak", class: "row" }, "Peak memory, as written", peak);
}

function assumptions() {
  const model = `The ${data.chip} figures come from a model, not from hardware: ${data.assumptions}.`;
  return html("p", { id: "assumptions", class: "note" }, joined([model, data.opaque], " "));
}

/** A card for each text that calls have in this field, with links to those calls. */
function callCards(explorer, field, style) {
  const numbers = [...data.calls.keys()].filter((number) => data.calls[number][field]);
  const callsOf = Map.groupBy(numbers, (number) => data.calls[number][field]);
  return firstFew([...callsOf], MOST_CARDS, ([text, calls]) =>
    card(style, html("p", {}, text), callLinks(explorer, calls)),
  );
}

function aiCpuLinks(explorer) {
  return linkList(
    data.launches.filter(({ core }) => core === "AI CPU"),
    (launch) =>
      row(
        link(anyVersionOf(launch.node)?.name ?? launch.name, () => explorer.goToWork(launch)),
        joined([formatDuration(launch.time), whereIs(data.calls[launch.call])]),
      ),
  );
}
