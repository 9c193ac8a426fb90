// The search field and its list of matches.
import { byId, counted, formatDuration, html, joined } from "./dom.js";
import { link } from "./cards.js";
import { countsText, totalsOf } from "./costs.js";
import { nameOf } from "./faces.js";
import { contextOf, matchesOf } from "./matching.js";

const MATCHES_AT_ONCE = 50;

function summaryOf(matches) {
  if (!matches.length) return "Nothing in this step matches.";
  const launches = [...new Set(matches.flatMap(({ launches }) => launches))];
  const found = counted(matches.length, "match", "matches");
  if (!launches.length) return found;
  const totals = totalsOf(launches);
  const verb = matches.length === 1 ? "launches" : "launch";
  return `${found}, which ${verb} ${countsText(totals)} · ${formatDuration(totals.time)}`;
}

export function setUpSearch(explorer) {
  const [field, list] = [byId("search"), byId("matches")];
  const options = () => list.querySelectorAll("[role=option]");
  const more = link("", showMore);
  let matches = [];
  let current = 0;

  function setOpen(isOpen) {
    list.hidden = !isOpen;
    field.setAttribute("aria-expanded", isOpen);
  }

  function choose(item) {
    explorer.goTo(item.key);
    byId("canvas").focus();
  }

  /** A node is taken to launch one kernel, so its row says if it launches more, or a copy none. */
  function unusualCount({ node }, { length }) {
    if (!node || explorer.scene.isFused) return "";
    const isExpected = length === 1 || (!length && !["cast", "copy"].includes(node.role));
    return isExpected ? "" : counted(length, "kernel");
  }

  function option({ item, launches }, index) {
    const context = joined([item.node?.gist, unusualCount(item, launches), contextOf(item)]);
    return html(
      "div",
      { role: "option", id: `match-${index}`, title: context, click: () => choose(item) },
      html("b", {}, nameOf(item)),
      " ",
      html("span", { class: "note" }, context),
    );
  }

  function showMore() {
    const start = options().length;
    const next = matches.slice(start, start + Math.max(start, MATCHES_AT_ONCE));
    more.before(...next.map((match, index) => option(match, start + index)));
    const left = matches.length - options().length;
    more.textContent = `${left.toLocaleString("en")} more…`;
    more.hidden = !left;
  }

  function highlight(index) {
    if (index === options().length) showMore();
    const shown = options();
    current = (index + shown.length) % shown.length;
    shown.forEach((element, place) => element.setAttribute("aria-selected", place === current));
    shown[current]?.scrollIntoView({ block: "nearest" });
    field.setAttribute("aria-activedescendant", `match-${current}`);
  }

  function update() {
    const hasQuery = field.value.trim() !== "";
    matches = hasQuery ? matchesOf(explorer.scene, field.value) : [];
    list.replaceChildren(html("p", { class: "note" }, summaryOf(matches)), more);
    setOpen(hasQuery);
    highlight(0);
    list.scrollTop = 0;
  }

  field.addEventListener("input", update);
  field.addEventListener("focus", update);
  field.addEventListener("blur", () => setOpen(false));
  list.addEventListener("mousedown", (event) => event.preventDefault()); // keeps the list open
  field.addEventListener("keydown", (event) => {
    if (event.isComposing) return;
    if (event.key === "ArrowDown") highlight(current + 1);
    else if (event.key === "ArrowUp") highlight(current - 1);
    else if (event.key === "Enter" && !list.hidden && matches[current])
      choose(matches[current].item);
    else if (event.key === "Escape") byId("canvas").focus();
    else return;
    event.preventDefault();
  });
}
