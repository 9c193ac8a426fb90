// The list of steps, and the rankings of modules and of source lines.
import { byId, counted, formatDuration, html } from "./dom.js";
import {
  changesAt,
  data,
  isFused,
  launchesOfLine,
  launchesOfModule,
  sourceOf,
  workAt,
} from "./data.js";
import { code, firstFew, note, row } from "./cards.js";
import {
  WRITTEN_TIME,
  adviceOn,
  byTime,
  countsText,
  timeText,
  totalsOf,
  totalsText,
} from "./costs.js";
import { tally } from "./faces.js";

const MOST_RANKED = 5;

function stepCounts(step) {
  const count = (content, status = "") => html("span", { class: `count ${status}` }, content);
  const changes = tally([...changesAt(step).values()]);
  if (changes.length) return changes.map(({ status, text }) => count(text, status));
  if (isFused(step)) return count(counted(data.fused.launches.length, "kernel"));
  return count(step ? "constants" : counted(workAt(0).length, "node"));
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

/** `describe` gives a row's name, and what stands under it. */
function showRanking(id, rows, describe, choose) {
  const entry = ([number, totals]) => {
    const [name, detail] = describe(totals, number);
    const style = `--share: ${(100 * totals.time) / (rows[0].time || 1)}%`;
    return html(
      "button",
      {
        class: "rank",
        style,
        title: `${name}\n${totalsText(totals)}`,
        click: () => choose(number),
      },
      html("span", { class: "name" }, html("bdi", {}, name)),
      html("span", { class: "time" }, formatDuration(totals.time)),
      html("span", { class: "note" }, detail),
    );
  };
  byId(id).append(...firstFew([...rows.entries()], MOST_RANKED, entry));
}

export function showRankings(explorer) {
  const whole = totalsOf(data.launches);
  byId("whole").append(
    html("h2", {}, `As written, by ${WRITTEN_TIME}`),
    row(html("b", {}, timeText(whole.time, data.opaque)), countsText(whole)),
    note(data.profile),
  );
  showRanking(
    "costliest-modules",
    data.modules,
    (module) => [module.name, countsText(module)],
    (number) => explorer.goToModuleOf(byTime(launchesOfModule(number))[0]),
  );
  showRanking(
    "costliest-lines",
    data.lines,
    (line, number) => [
      sourceOf(line) || "an unknown line",
      [
        adviceOn(launchesOfLine(number)).length > 0 && html("mark", {}, "advice"),
        line.quote ? code(line.quote) : countsText(line),
      ],
    ],
    (number) => explorer.goToLine(number),
  );
  byId("costliest-modules").hidden = !data.calls.some(({ module }) => module);
  byId("costliest-lines").hidden = !data.lines.some(({ line }) => line);
}
