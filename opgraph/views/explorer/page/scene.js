// One step as a tree of groups and nodes, with the edges between the nodes.
import { ensure } from "./dom.js";
import { changesAt, data, isTensor, nodesAt } from "./data.js";

const MOST_CHILDREN = 60; // a larger group is cut into parts, which bounds the time of one layout
const MOST_LOOSE_INPUTS = 12; // beyond this, inputs go inside the groups that read them
const MOST_SHOWN_AT_FIRST = 64;

export const nodeKey = (id) => `node ${id}`;

/** The groups around an item, innermost first, ending with the root. */
export function ancestors(item) {
  return item.parent ? [item.parent, ...ancestors(item.parent)] : [];
}

export function leavesOf(item) {
  return item.children ? (item.leaves ??= item.children.flatMap(leavesOf)) : [item];
}

/** For each call, the modules around it. A module that runs twice is two groups. */
const modulesOfCall = [];
for (const [index, call] of data.calls.entries()) {
  const previous = modulesOfCall.at(-1) ?? [];
  const names = call.module.split(/\.(?!\d+(?:\.|$))/).filter(Boolean); // "layer.0" is one level
  const modules = [];
  for (const [depth, name] of names.entries()) {
    const goesOn = previous[depth]?.name === name && previous[depth - 1] === modules.at(-1);
    const path = names.slice(0, depth + 1).join(".");
    modules.push(goesOn ? previous[depth] : { kind: "module", key: `module ${index} ${path}`, name, path });
  }
  modulesOfCall.push(modules);
}

export class Scene {
  constructor({ step, grouping, modules, ghosts }) {
    this.step = step;
    this.root = { kind: "root", key: "root", children: [] };
    this.items = new Map();
    this.edges = [];
    const leaves = this.#makeLeaves(ghosts);
    for (const leaf of leaves) this.#connect(leaf, leaf.node);
    if (ghosts) leaves.forEach((leaf) => this.#connectAsBefore(leaf));

    const isInput = ({ node }) => isTensor(node) && node.role !== "output";
    const groupsOf = this.#grouper(grouping, modules);
    for (const leaf of leaves) if (!isInput(leaf)) this.#place(leaf, groupsOf(leaf.node));
    this.#tidy(this.root);
    this.#placeInputs(leaves.filter(isInput));
    this.#openFirstLevels();
  }

  #makeLeaves(ghosts) {
    const [nodes, changes] = [nodesAt(this.step), changesAt(this.step)];
    const removedAfter = new Map();
    let previous;
    for (const [id, node] of ghosts && this.step ? nodesAt(this.step - 1) : []) {
      if (nodes.has(id)) previous = id;
      else ensure(removedAfter, previous, () => []).push(node);
    }
    const withGhosts = (node) => [node, ...(removedAfter.get(node.id) ?? [])];
    const shown = [...(removedAfter.get(undefined) ?? []), ...[...nodes.values()].flatMap(withGhosts)];
    return shown.map((node) => this.#add({ kind: "node", key: nodeKey(node.id), node, ...changes.get(node.id) }));
  }

  #add(item) {
    this.items.set(item.key, item);
    return item;
  }

  #connect(target, { operands }, isGhost = target.status === "removed") {
    for (const { id, result, type, constant } of operands) {
      if (constant !== undefined) continue;
      const source = this.items.get(nodeKey(id));
      this.edges.push({ source, target, value: `${id} ${result} ${isGhost}`, type: data.types[type], isGhost });
    }
  }

  #connectAsBefore(leaf) {
    if (leaf.status !== "changed") return;
    const isGone = (old) => !leaf.node.operands.some(({ id }) => id === old.id);
    const { operands } = nodesAt(this.step - 1).get(leaf.node.id);
    this.#connect(leaf, { operands: operands.filter(isGone) }, true);
  }

  /** A function from a node to the groups around it, outermost first. */
  #grouper(grouping, withModules) {
    const modulesOf = (node) => (withModules && modulesOfCall[node.call]) || [];
    const inKernel = new Map();
    if (grouping === "kernel") {
      for (const [kernel, ids] of data.steps[this.step].kernels.entries()) {
        const last = nodesAt(this.step).get(ids.at(-1));
        const group = { kind: "kernel", key: `kernel ${kernel}`, name: `kernel ${kernel}`, kernel };
        for (const id of ids) inKernel.set(id, [...modulesOf(last), group]);
      }
    }
    return (node) => {
      const name = grouping === "call" && data.calls[node.call]?.api;
      const calls = name ? [{ kind: "call", key: `call ${node.call}`, name, call: node.call }] : [];
      return inKernel.get(node.id) ?? [...modulesOf(node), ...calls];
    };
  }

  #place(leaf, groups) {
    let parent = this.root;
    for (const group of groups) {
      parent = ensure(this.items, group.key, () => adopt(parent, { ...group, children: [] }));
    }
    adopt(parent, leaf);
  }

  /** Joins a module with its only module, and cuts long groups into parts. */
  #tidy(group) {
    while (group.kind === "module" && group.children.length === 1 && group.children[0].kind === "module") {
      const [{ key, name, path, children }] = group.children;
      Object.assign(group, { name: `${group.name}.${name}`, path, children: [] });
      children.forEach((child) => adopt(group, child));
      this.items.delete(key);
    }
    for (const child of group.children) if (child.children) this.#tidy(child);
    for (let level = 0; group.children.length > MOST_CHILDREN; level += 1) {
      const children = group.children.splice(0);
      const count = Math.ceil(children.length / (MOST_CHILDREN / 2));
      for (const [index, child] of children.entries()) {
        const number = Math.floor((index * count) / children.length) + 1;
        const key = `${group.key} part ${level} ${number}`;
        const part = { kind: "part", key, name: `part ${number} of ${count}`, children: [] };
        adopt(ensure(this.items, key, () => adopt(group, part)), child);
      }
    }
  }

  #placeInputs(inputs) {
    const readers = new Map();
    for (const { source, target } of this.edges) ensure(readers, source, () => []).push(target);
    const areMany = inputs.filter(({ node }) => node.role === "input").length > MOST_LOOSE_INPUTS;
    for (const leaf of inputs) {
      const goesInside = areMany || leaf.node.role === "weight";
      if (readers.has(leaf)) {
        adopt(goesInside ? commonGroup(readers.get(leaf)) : this.root, leaf);
      } else if (goesInside || leaf.node.written) {
        this.items.delete(leaf.key); // a tensor that is only written shows as an output
      } else {
        adopt(this.root, leaf);
      }
    }
  }

  #openFirstLevels() {
    let level = this.root.children;
    let shown = level.length;
    while (level.length) {
      const groups = level.filter((item) => item.children);
      level = groups.flatMap((group) => group.children);
      shown += level.length;
      if (shown > MOST_SHOWN_AT_FIRST && groups.length > 1) return;
      for (const group of groups) group.startsOpen = true;
    }
  }
}

function adopt(parent, child) {
  child.parent = parent;
  parent.children.push(child);
  return child;
}

export function commonGroup(items) {
  return ancestors(items[0]).find((group) => items.every((item) => ancestors(item).includes(group)));
}
