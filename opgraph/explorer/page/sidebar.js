// The list of steps and the before-and-after summary.
import { byId, counted, formatBytes, formatDuration, html } from "./dom.js";
import { changesAt, data, isTensor, nodesAt } from "./data.js";
import { tally } from "./faces.js";

function stepCounts(step) {
  const count = (content, status = "") => html("span", { class: `count ${status}` }, content);
  const changes = tally([...changesAt(step).values()]);
  const { kernels } = data.steps[step];
  if (changes.length) return changes.map(({ status, text }) => count(text, status));
  if (kernels.length) return count(counted(kernels.length, "kernel"));
  return count(
    step
      ? "constants"
      : counted([...nodesAt(0).values()].filter((node) => !isTensor(node)).length, "node"),
  );
}

export function showSteps(goToStep) {
  for (const [step, { name }] of data.steps.entries()) {
    const parts = [
      html("span", { class: "number" }, `${step}`),
      html("span", { class: "name" }, name),
      stepCounts(step),
    ];
    byId("steps").append(html("li", {}, html("button", { click: () => goToStep(step) }, parts)));
  }
}

export function markStep(current) {
  const buttons = byId("steps").querySelectorAll("button");
  buttons.forEach((button, step) => button.setAttribute("aria-current", step === current));
  const list = byId("steps");
  list.scrollTop = buttons[current].offsetTop - list.offsetTop - list.clientHeight / 2;
}

const COST_COLUMNS = {
  "as written": "The kernels that CANN launches for these calls",
  [`${data.chip} today`]: "After the rewrites that leave every call an accepted aclnn call",
  "fully fused":
    `After the passes, if the ${data.chip} could launch fused kernels; its casts are inside them`,
};

export function showCosts() {
  const plain = (number) => number.toLocaleString("en");
  const row = (name, field, format) =>
    html(
      "tr",
      {},
      html("th", { scope: "row" }, name),
      data.costs.map((cost) => html("td", { title: plain(cost[field]) }, format(cost[field]))),
    );
  const columns = Object.entries(COST_COLUMNS).map(([name, title]) =>
    html("th", { scope: "col", title }, name),
  );
  byId("costs").append(
    html("tr", {}, html("td"), columns),
    row("time", "duration_us", formatDuration),
    row("kernels", "kernels", plain),
    row("casts", "casts", plain),
    row("moved", "bytes_moved", formatBytes),
    row("workspace", "workspace", formatBytes),
    row("temporaries", "temporaries", formatBytes),
  );
  byId("assumptions").textContent =
    `The ${data.chip} figures come from a model, not from hardware: ${data.assumptions}. ${data.opaque}`.trim();
}
