// Starts the page, and connects its buttons, pointer and keys.
import { byId } from "./dom.js";
import { data, lastStep } from "./data.js";
import { keepInAddress } from "./address.js";
import { drawLegend } from "./drawing.js";
import { Explorer } from "./explorer.js";
import { saveSvg } from "./saving.js";
import { setUpSearch } from "./search.js";
import { showRankings, showSteps } from "./sidebar.js";

const ZOOM_STEP = 1.25;
const PAN_STEP = 80;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const explorer = new Explorer();
const { viewport, options } = explorer;

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const theme = {
  chosen: undefined, // until the reader chooses, the system decides
  get isDark() {
    return this.chosen ? this.chosen === "dark" : prefersDark.matches;
  },
  choose(name) {
    this.chosen = ["light", "dark"].includes(name) ? name : undefined;
    document.documentElement.classList.toggle("dark", this.isDark);
    byId("theme").textContent = this.isDark ? "Light" : "Dark";
  },
};

function save() {
  const name = `${byId("title").textContent}-${options.step}-${data.steps[options.step].name}`;
  saveSvg(explorer.element, explorer.size, name);
}

function selectParent() {
  if (explorer.selected?.parent.parent) explorer.goTo(explorer.selected.parent.key);
}

const COMMANDS = [
  { keys: ["["], run: () => explorer.goToStep(options.step - 1) },
  { keys: ["]"], run: () => explorer.goToStep(options.step + 1) },
  { keys: ["Home"], run: () => explorer.goToStep(0) },
  { keys: ["End"], run: () => explorer.goToStep(lastStep) },
  { keys: ["Backspace"], run: selectParent },
  { keys: ["Escape"], run: () => explorer.select(undefined) },
  { keys: ["/"], run: () => byId("search").select() },
  { keys: ["w", "W"], run: () => byId("memory").toggleAttribute("open") },
  { keys: ["e", "E"], button: "expand", run: () => explorer.setAllOpen(true) },
  { keys: ["c", "C"], button: "collapse", run: () => explorer.setAllOpen(false) },
  { keys: ["+", "="], button: "zoom-in", run: () => viewport.zoom(ZOOM_STEP) },
  { keys: ["-"], button: "zoom-out", run: () => viewport.zoom(1 / ZOOM_STEP) },
  { keys: ["0"], button: "fit", run: () => viewport.fit(explorer.size, false) },
  { keys: ["s", "S"], button: "save", run: save },
  { keys: ["t", "T"], button: "theme", run: () => theme.choose(theme.isDark ? "light" : "dark") },
  { keys: ["?"], button: "help", run: () => byId("keys").showModal() },
];

function onKey(event) {
  const isShortcut = event.metaKey || event.ctrlKey !== event.altKey; // both together are AltGr
  if (isShortcut || event.target.closest("#search, select, dialog, pre")) return;
  const command = COMMANDS.find(({ keys }) => keys.includes(event.key));
  const arrow = ARROWS[event.key];
  if (command) command.run();
  else if (arrow && event.shiftKey) viewport.pan(-arrow[0] * PAN_STEP, -arrow[1] * PAN_STEP);
  else if (arrow) {
    byId("canvas").focus();
    explorer.move(...arrow);
  } else if (
    ["Enter", " "].includes(event.key) &&
    !event.target.closest("button, summary, input")
  ) {
    explorer.toggle(explorer.selected);
  } else return;
  event.preventDefault();
}

function onClick(event) {
  if (viewport.wasDragged) return;
  const key = event.target.closest(".item")?.dataset.key;
  const isOnToggle = Boolean(event.target.closest(".toggle"));
  if (event.detail < 2) explorer.select(key);
  if (isOnToggle ? event.detail < 2 : event.detail === 2) explorer.toggle(explorer.selected);
}

prefersDark.addEventListener("change", () => theme.choose(theme.chosen));
addEventListener("keydown", onKey);
byId("canvas").addEventListener("click", onClick);
for (const { button, run } of COMMANDS) if (button) byId(button).addEventListener("click", run);
byId("grouping").addEventListener("change", ({ target }) =>
  explorer.configure({ grouping: target.value }),
);
for (const name of ["modules", "ghosts"]) {
  byId(name).addEventListener("change", ({ target }) =>
    explorer.configure({ [name]: target.checked }),
  );
}
byId("modules").parentElement.hidden = !data.calls.some(({ module }) => module);
byId("legend").append(...drawLegend());

setUpSearch(explorer);
showSteps((step) => explorer.goToStep(step));
showRankings(explorer);
keepInAddress(explorer, theme);
new ResizeObserver(() => explorer.refit()).observe(byId("canvas"));
