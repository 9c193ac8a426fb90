// The page's state: the step, the grouping, what is open and what is selected.
import { best, byId } from "./dom.js";
import { anyVersionOf, data, isFused, lastStep, launchesOfLine, nearestStepWith } from "./data.js";
import { byTime, timeNameAt } from "./costs.js";
import { draw } from "./drawing.js";
import { showDetails } from "./inspector.js";
import { layOut } from "./layout.js";
import { MemoryPanel } from "./memory.js";
import { Scene, ancestors, nodeKey } from "./scene.js";
import { markStep } from "./sidebar.js";
import { Viewport } from "./viewport.js";

const usualGrouping = (step) => (isFused(step) ? "kernel" : "call");

export class Explorer {
  options = {}; // step, grouping, modules and ghosts
  memory = new MemoryPanel(this);
  viewport = new Viewport(byId("canvas"), byId("drawing"));
  placed = new Map();
  #opened = new Map(); // the user's choices, by key, which hold in every step
  #allOpen;
  #selectedKey;

  get selected() {
    return this.scene.items.get(this.#selectedKey);
  }

  get openness() {
    return { opened: [...this.#opened], allOpen: this.#allOpen };
  }

  /** Shows a view from the page's address, which may hold any text as its grouping and key. */
  restore({ grouping, ...options }, key, { opened, allOpen }) {
    const usual = usualGrouping(options.step);
    [this.#opened, this.#allOpen, this.#selectedKey] = [new Map(opened), allOpen, key];
    this.placed = new Map();
    this.configure({
      ...options,
      grouping: ["call", "none"].includes(grouping) ? grouping : usual,
    });
    this.goTo(key);
  }

  isOpen = (group) =>
    !group.parent || (this.#opened.get(group.key) ?? this.#allOpen ?? Boolean(group.startsOpen));

  /** Applies new options, and keeps the reader's place in a drawing that does not fit. */
  configure(changes) {
    const before = this.placed;
    this.scene = new Scene(Object.assign(this.options, changes));
    if (this.selected) this.#openAround(this.selected);
    this.#redraw();
    const kept = [...before.values()].filter(({ item }) => this.placed.has(item.key));
    const frame = byId("canvas").getBoundingClientRect();
    const anchor =
      kept.find(({ item }) => item.key === this.#selectedKey) ??
      best(kept, (x) => this.viewport.distanceTo(x, frame));
    if (anchor && (this.viewport.isMoved || this.selected))
      this.viewport.follow(anchor, this.placed.get(anchor.item.key));
    else this.viewport.fit(this.size);
    this.#keepSelectionInView();
    showDetails(this);
    this.#showOptions();
  }

  /** After the canvas has changed its size. */
  refit() {
    if (!this.viewport.isMoved) this.viewport.fit(this.size);
    this.#keepSelectionInView();
  }

  goToStep(wanted) {
    const step = Math.min(Math.max(wanted, 0), lastStep);
    if (step === this.options.step) return;
    const grouping = this.options.grouping === "none" ? "none" : usualGrouping(step);
    this.configure({ step, grouping });
  }

  select(key) {
    this.placed.get(this.#selectedKey)?.element.classList.remove("selected");
    this.placed.get(key)?.element.classList.add("selected");
    this.#selectedKey = key;
    showDetails(this);
  }

  /** Opens the groups around an item, selects it and brings it to the middle. */
  goTo(key) {
    const item = this.scene.items.get(key);
    if (!item) return;
    this.#openAround(item);
    if (!this.placed.has(key)) this.#redraw();
    this.select(key);
    this.viewport.centre(this.placed.get(key), this.size);
  }

  /** In the given step, or else in the nearest one that has the node. */
  goToNode(id, step = this.options.step) {
    this.goToStep(step);
    if (!this.scene.items.has(nodeKey(id))) this.goToStep(nearestStepWith(id, step));
    this.goTo(nodeKey(id));
  }

  /** Goes to a kernel's or a buffer's node, or else to the one that stands for its call. */
  goToWork({ node, call }, step) {
    const id = node ?? data.calls[call]?.node;
    if (anyVersionOf(id)) this.goToNode(id, step);
  }

  /** The rankings are of the calls as written, so they lead to the first step. */
  goToLine(line) {
    this.goToWork(byTime(launchesOfLine(line))[0], 0);
  }

  goToModuleOf(launch) {
    this.goToStep(0);
    const module = this.scene.moduleOf(launch.call);
    if (module) this.goTo(module.key);
    else this.goToWork(launch);
  }

  toggle(group) {
    if (!group?.children) return;
    const before = this.placed.get(group.key);
    this.#opened.set(group.key, !this.isOpen(group));
    this.#redraw();
    if (!before) return;
    this.viewport.follow(before, this.placed.get(group.key));
    this.viewport.reveal(this.placed.get(group.key));
  }

  setAllOpen(isOpen) {
    this.#opened.clear();
    this.#allOpen = isOpen;
    this.#redraw();
    this.viewport.fit(this.size, true);
    const around = this.selected ? [this.selected, ...ancestors(this.selected)] : [];
    this.select(around.find(({ key }) => this.placed.has(key))?.key);
  }

  /** Selects the nearest box in a direction, or the top one if none is selected. */
  move(dx, dy) {
    const boxes = [...this.placed.values()];
    const spot = ({ item, x, y, width, height }) =>
      item.children && this.isOpen(item)
        ? { x: x + width / 2, y }
        : { x: x + width / 2, y: y + height / 2 };
    const here = this.placed.get(this.#selectedKey);
    const offset = (box) => [spot(box).x - spot(here).x, spot(box).y - spot(here).y];
    const ahead = (box) => offset(box)[0] * dx + offset(box)[1] * dy;
    const aside = (box) => Math.abs(offset(box)[0] * dy + offset(box)[1] * dx);
    const next = here
      ? best(
          boxes.filter((box) => ahead(box) > 1),
          (box) => ahead(box) + (dx ? 4 : 0.5) * aside(box),
        )
      : best(boxes, ({ y }) => y);
    if (!next) return;
    this.select(next.item.key);
    this.viewport.reveal(next);
  }

  #openAround(item) {
    for (const group of ancestors(item)) if (!this.isOpen(group)) this.#opened.set(group.key, true);
  }

  #keepSelectionInView() {
    const box = this.placed.get(this.#selectedKey);
    if (box) this.viewport.reveal(box);
  }

  #redraw() {
    const root = layOut(this.scene, this.isOpen);
    const { element, placed } = draw(root);
    Object.assign(this, { element, placed, size: { width: root.width, height: root.height } });
    placed.get(this.#selectedKey)?.element.classList.add("selected");
    byId("drawing").replaceChildren(element);
  }

  #showOptions() {
    const { step, grouping } = this.options;
    markStep(step);
    for (const name of ["modules", "ghosts"]) byId(name).checked = this.options[name];
    byId("shading").textContent = timeNameAt(step);
    byId("grouping").value = grouping;
    byId("grouping").querySelector("[value=kernel]").disabled = !isFused(step);
  }
}
