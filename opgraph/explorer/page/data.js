// What Python gathered, and what each step changed.
import { byId, ensure } from "./dom.js";

/**
 * steps       {name, versions, firings: [{rule, at, removed, added, constants}]}
 * versions    a node as it stands in some steps: {id, name, role, operands, types, attrs, call}
 * types       {full, short, strided}
 * rules       {name, why}
 * declined    {node, pass, rule, reason, witness}
 * calls       the program's steps: {api, file, line, quote, module, operator, refusal, wait, node}
 * chip        the series that the launch model describes
 * launches    the kernels as written: {...totals, name, core, node, call, line, module, advice}
 * lines       the costliest first: {...totals, file, line, quote}
 * modules     the costliest first: {...totals, name}
 * advice      the report's, the best first: {text, write, mark, file, line, saving, calls}
 * profile     a sentence on the profile, if there is one; the totals' times are then measured
 * fused       {launches: [{...totals, node, call}], groups: [{launches, nodes, code}], texts, error}
 * opaque      a sentence on the opaque calls, if there are any
 * costs       as written, on the chip today, and fully fused
 * memory      the device's: {peak, peakAt, calls, timeline, holders}
 * workspaces  written and fused: {size, kernels, buffers: [{offset, size, first, last, node, call}]}
 *
 * The totals are {time, kernels, casts, copies}.
 */
export const data = JSON.parse(byId("data").textContent);
export const lastStep = data.steps.length - 1;
export const isFused = (step) => step === lastStep && data.fused.groups.length > 0;

function indexBy(records, field) {
  const index = Map.groupBy(records, (record) => record[field]);
  return (key) => index.get(key) ?? [];
}

export const launchesOfNode = indexBy(data.launches, "node");
export const launchesOfLine = indexBy(data.launches, "line");
export const launchesOfModule = indexBy(data.launches, "module");
const callsShownAt = indexBy(data.calls, "node");
export const refusalsOf = (node) => callsShownAt(node.id).flatMap(({ refusal }) => refusal ?? []);
export const declinedAt = indexBy(data.declined, "node");
const versionsOf = indexBy(data.versions, "id");
export const anyVersionOf = (id) => versionsOf(id)[0];
export const isOnAiCpu = (node) => launchesOfNode(node.id).some(({ core }) => core === "AI CPU");
export const isTensor = (node) => ["input", "weight", "output"].includes(node.role);

export const fileName = (path) => path.split(/[\\/]/).at(-1);

/** Of a call or a line. With no line number, the file is the name of an ONNX node. */
export function sourceOf(place) {
  return place?.line ? `${fileName(place.file)}:${place.line}` : (place?.file ?? "");
}

const nodesByStep = new Map();

/** The step's nodes by id, in running order. */
export function nodesAt(step) {
  return ensure(nodesByStep, step, () => {
    const nodes = data.steps[step].versions.map((version) => data.versions[version]);
    return new Map(nodes.map((node) => [node.id, node]));
  });
}

export const workAt = (step) => [...nodesAt(step).values()].filter((node) => !isTensor(node));

const changesByStep = new Map();

/** For each node that the step touched, by id: its status, and the rule that did it. */
export function changesAt(step) {
  return ensure(changesByStep, step, () => (step ? compare(step) : new Map()));
}

function compare(step) {
  const [before, after] = [nodesAt(step - 1), nodesAt(step)];
  const ruleOf = new Map();
  for (const { rule, removed, added, constants } of data.steps[step].firings) {
    for (const id of [...removed, ...added, ...constants]) ruleOf.set(id, rule);
  }
  const changes = new Map();
  for (const id of before.keys()) {
    if (!after.has(id)) changes.set(id, { status: "removed", rule: ruleOf.get(id) });
  }
  for (const [id, node] of after) {
    const old = before.get(id);
    if (!old) {
      changes.set(id, { status: "added", rule: ruleOf.get(id) });
    } else if (old !== node) {
      const cause = old.operands.find((was, i) => !wasOnlyBypassed(step, was, node.operands[i]));
      if (cause) changes.set(id, { status: "changed", rule: ruleOf.get(cause.id) });
    }
  }
  return changes;
}

/** Whether the step only took nodes out of the wire from `operand` to where `old` was read. */
export function wasOnlyBypassed(step, old, operand) {
  let link = old;
  while (link.id !== operand.id) {
    const node = nodesAt(step - 1).get(link.id);
    const wired = node?.operands.filter(({ constant }) => constant === undefined);
    if (nodesAt(step).has(link.id) || wired?.length !== 1) return false;
    [link] = wired;
  }
  return old.type === operand.type;
}

/** Of the steps that have the node, the nearest to `from`. */
export function nearestStepWith(id, from) {
  const steps = [...data.steps.keys()].filter((step) => nodesAt(step).has(id));
  return Math.min(Math.max(from, steps[0]), steps.at(-1));
}

export async function codeOf(fusedGroup) {
  const texts = fusedGroup.code.map((text) => {
    const packed = Uint8Array.from(atob(data.fused.texts[text]), (char) => char.charCodeAt(0));
    const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
    return new Response(stream).text();
  });
  return (await Promise.all(texts)).join("\n\n");
}
