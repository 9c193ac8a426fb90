// Adding up and wording the kernels' figures. Python has decided what each kernel counts as.
import { counted, formatDuration, joined } from "./dom.js";
import { data, isFused } from "./data.js";

export const WRITTEN_TIME = data.profile ? "measured time" : "estimated time";

/** The kernels that a step's figures count. */
export const launchesAt = (step) => (isFused(step) ? data.fused.launches : data.launches);
export const timeNameAt = (step) =>
  isFused(step) ? "estimated time, fully fused" : `${WRITTEN_TIME}, as written`;

export function totalsOf(launches) {
  const sum = (field) => launches.reduce((total, launch) => total + (launch[field] ?? 0), 0);
  return Object.fromEntries(["time", "kernels", "casts", "copies"].map((x) => [x, sum(x)]));
}

export const byTime = (launches) => launches.toSorted((a, b) => b.time - a.time);

export const adviceOn = (launches) => launches.flatMap(({ advice }) => advice);

export function countsText({ kernels, casts, copies }) {
  return joined([
    counted(kernels, "kernel"),
    casts && counted(casts, "cast"),
    copies && counted(copies, "copy", "copies"),
  ]);
}

/** As in the report, "+ ?" stands for the unknown time of opaque calls. */
export const timeText = (time, hasOpaque) => formatDuration(time) + (hasOpaque ? " + ?" : "");

export function totalsText(totals, hasOpaque = false) {
  if (!totals.kernels) return hasOpaque ? "time unknown" : "no kernel";
  return joined([timeText(totals.time, hasOpaque), countsText(totals)]);
}
