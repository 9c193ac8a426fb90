// The search field and its list of matches.
import { byId, counted, html, joined } from "./dom.js";
import { link } from "./cards.js";
import { totalsOf, totalsText } from "./costs.js";
import { nameOf } from "./faces.js";
import { contextOf, matchesOf } from "./matching.js";

const MATCHES_AT_ONCE = 50;

function summaryOf(matches) {
  if (!matches.length) return "Nothing in this step matches.";
  const launches = [...new Set(matches.flatMap((item) => item.launches))];
  const found = counted(matches.length, "match", "matches");
  return joined([found, launches.length && totalsText(totalsOf(launches))], ": ");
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

  function option(item, index) {
    const context = joined([item.node?.gist, contextOf(item)]);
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
    more.before(...next.map((item, index) => option(item, start + index)));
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
    else if (event.key === "Enter" && !list.hidden && matches[current]) choose(matches[current]);
    else if (event.key === "Escape") byId("canvas").focus();
    else return;
    event.preventDefault();
  });
}
