// Keeps the view in the page's address, so that a reload, Back and a link all restore it.
import { lastStep } from "./data.js";

export function keepInAddress(explorer, theme) {
  let saved;

  function current() {
    const { step, grouping, modules, ghosts } = explorer.options;
    const fields = Object.entries({
      step,
      select: explorer.selected?.key,
      group: grouping,
      hide: [!modules && "modules", !ghosts && "removed"].filter(Boolean).join(" "),
      memory: explorer.memory.shown,
      theme: theme.chosen,
    });
    const hash = `#${new URLSearchParams(fields.filter(([, value]) => value))}`;
    return { hash, openness: JSON.stringify(explorer.openness) };
  }

  /** Which groups are open is too long for an address, so it stays with the history's entry. */
  function remember() {
    const { hash, openness } = current();
    if (hash !== saved.hash) history.pushState(openness, "", hash);
    else if (openness !== saved.openness) history.replaceState(openness, "");
    saved = { hash, openness };
  }

  function restore() {
    const fields = new URLSearchParams(location.hash.slice(1));
    const hidden = fields.get("hide") ?? "";
    const options = {
      step: Math.min(Math.max(parseInt(fields.get("step"), 10) || 0, 0), lastStep),
      grouping: fields.get("group"),
      modules: !hidden.includes("modules"),
      ghosts: !hidden.includes("removed"),
    };
    theme.choose(fields.get("theme"));
    explorer.memory.show(fields.get("memory"));
    explorer.restore(options, fields.get("select"), JSON.parse(history.state) ?? {});
    saved = current();
  }

  // Not on keydown: a key that is held would add entries faster than browsers allow.
  for (const name of ["click", "change", "keyup"]) addEventListener(name, remember);
  addEventListener("toggle", remember, { capture: true });
  addEventListener("popstate", restore);
  restore();
}
