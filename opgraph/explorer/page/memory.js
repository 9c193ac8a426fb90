// The memory panel: a chart with time from left to right and bytes upward, and a list beside it.
import { byId, counted, formatBytes, html, joined, svg } from "./dom.js";
import { data, lastStep, sourceOf } from "./data.js";
import { firstFew, link, note, row, whereIs } from "./cards.js";

const MOST_ROWS = 20;
const LARGEST_ZOOM = 256;
const READABLE = { width: 130, height: 16 }; // a bar of so many pixels has room for its type

const percent = (part, whole) => `${(100 * part) / (whole || 1)}%`;

export class MemoryPanel {
  #zoom = { width: 1, height: 1 };

  constructor(explorer) {
    this.explorer = explorer;
    byId("chart").addEventListener("change", ({ target }) => this.show(target.value));
    byId("chart-in").addEventListener("click", () => this.#zoomBy(2));
    byId("chart-out").addEventListener("click", () => this.#zoomBy(1 / 2));
    this.#draw("device");
  }

  /** The name of the chart, or nothing while the panel is closed. */
  get shown() {
    return byId("memory").open ? byId("chart").value : "";
  }

  show(name) {
    byId("memory").open = ["device", ...Object.keys(data.workspaces)].includes(name);
    if (byId("memory").open) this.#draw(name);
  }

  #draw(name) {
    const { plot, rows, caption } = name === "device" ? this.#device() : this.#workspace(name);
    byId("chart").value = name;
    byId("plot").replaceChildren(...plot);
    byId("holders").replaceChildren(...rows);
    byId("caption").replaceChildren(...caption);
    this.#setZoom({ width: 1, height: 1 });
  }

  #setZoom(zoom) {
    for (const side of ["width", "height"]) {
      this.#zoom[side] = Math.min(Math.max(zoom[side], 1), LARGEST_ZOOM);
      byId("plot").style[side] = percent(this.#zoom[side], 1);
    }
  }

  /** Keeps the middle of the time axis in view, with the peak or else the lowest addresses. */
  #zoomBy(factor) {
    const frame = byId("plot").parentElement;
    const middle = (frame.scrollLeft + frame.clientWidth / 2) / frame.scrollWidth;
    this.#setZoom({ width: this.#zoom.width * factor, height: this.#zoom.height * factor });
    frame.scrollLeft = middle * frame.scrollWidth - frame.clientWidth / 2;
    frame.scrollTop = this.shown === "device" ? 0 : frame.scrollHeight;
  }

  #device() {
    const { peak, peakAt, calls, timeline, holders } = data.memory;
    const goToCall = (call) => this.explorer.goToWork({ call });
    const categories = Object.keys(timeline);
    let tops = calls.map(() => 0);
    const areas = categories.map((name, place) => {
      tops = tops.map((size, index) => size + timeline[name][index]);
      const steps = tops.map((size, index) => `V${-size}H${index + 1}`).join("");
      return svg("path", { class: `series-${place}`, d: `M0 0${steps}V0Z` });
    });
    const click = ({ offsetX }) =>
      goToCall(calls[Math.floor((offsetX / byId("plot").clientWidth) * calls.length)]);
    const viewBox = `0 ${-tops[peakAt]} ${calls.length} ${tops[peakAt]}`;
    const holderRow = ({ category, size, call, ...line }) =>
      row(
        line.file ? link(sourceOf(line), () => goToCall(call)) : category,
        joined([size, line.file && category]),
      );
    const atPeak = data.calls[calls[peakAt]];
    return {
      plot: [
        svg("svg", { viewBox, preserveAspectRatio: "none" }, areas.toReversed()),
        html("div", { class: "peak", style: `left: ${percent(peakAt + 0.5, calls.length)}` }),
        html("div", { class: "calls", click }),
      ],
      rows: [note("Held at the peak"), ...firstFew(holders, MOST_ROWS, holderRow)],
      caption: [
        html(
          "span",
          {},
          `↑ ${peak} at the peak`,
          atPeak?.api && [", in ", link(atPeak.api, () => goToCall(calls[peakAt]))],
        ),
        ...categories.map((name, place) => html("span", { class: `key series-${place}` }, name)),
        html("span", {}, `${counted(calls.length, "call")} →`),
      ],
    };
  }

  #workspace(name) {
    const { size, kernels, buffers } = data.workspaces[name];
    const choose = (buffer) => {
      for (const [other, bar] of bars) bar.classList.toggle("chosen", other === buffer);
      this.explorer.goToWork(buffer, name === "fused" ? lastStep : 0);
    };
    const bars = new Map(buffers.map((x) => [x, drawBar(x, size, kernels, () => choose(x))]));
    const zoomTo = (buffer) => {
      const frame = byId("plot").parentElement;
      this.#setZoom({
        width: (READABLE.width * kernels) / (buffer.last - buffer.first + 1) / frame.clientWidth,
        height: (READABLE.height * size) / (buffer.size || 1) / frame.clientHeight,
      });
      bars.get(buffer).scrollIntoView({ block: "nearest", inline: "center" });
      choose(buffer);
    };
    const bufferRow = (buffer) =>
      row(
        link(buffer.type, () => zoomTo(buffer)),
        joined([formatBytes(buffer.size), whereIs(data.calls[buffer.call])]),
      );
    const largest = buffers.toSorted((a, b) => b.size - a.size);
    return {
      plot: bars.size ? [...bars.values()] : [note("Nothing waits in the workspace.")],
      rows: [
        note(`${counted(buffers.length, "buffer")}, the largest first`),
        ...firstFew(largest, MOST_ROWS, bufferRow),
      ],
      caption: [`↑ ${formatBytes(size)}`, `${counted(kernels, "kernel")} →`].map((text) =>
        html("span", {}, text),
      ),
    };
  }
}

function drawBar({ type, offset, size, first, last }, height, width, click) {
  const across = `left: ${percent(first, width)}; width: ${percent(last - first + 1, width)}`;
  const up = `bottom: ${percent(offset, height)}; height: ${percent(size, height)}`;
  const title = `${type}, ${formatBytes(size)} at offset ${offset.toLocaleString("en")}, from kernel ${first} to ${last}`;
  return html("button", { style: `${across}; ${up}`, title, click }, html("span", {}, type));
}
