// One step as a tree of groups and nodes, with the edges between the nodes.
import { ensure } from "./dom.js";
import { changesAt, data, fileName, isFused, isTensor, nodesAt, wasOnlyBypassed } from "./data.js";
import { launchesAt } from "./costs.js";

const MOST_CHILDREN = 60; // a larger group is cut into parts, which bounds the time of one layout
const MOST_LOOSE_INPUTS = 12; // beyond this, inputs go inside the groups that read them
const MOST_LOOSE_CALLS = 3; // in a row between modules; more of them become one group
const SMALL_GRAPH = 64;
const OPEN_SHARE = 0.6;

export const nodeKey = (id) => `node ${id}`;

/** The groups around an item, innermost first, ending with the root. */
export function ancestors(item) {
  return item.parent ? [item.parent, ...ancestors(item.parent)] : [];
}

export function leavesOf(item) {
  return item.children ? item.children.flatMap(leavesOf) : [item];
}

/** For each step of the program, the modules around it. A module that runs twice is two groups. */
const modulesOfCall = [];
let modulesOfLastApi = []; // a view is recorded when first used, so it must not end a module's run
for (const [index, call] of data.calls.entries()) {
  const running = [...modulesOfLastApi, ...(modulesOfCall.at(-1) ?? [])];
  const modules = [];
  // "layer.0" is one level.
  for (const name of call.module.split(/\.(?!\d+(?:\.|$))/).filter(Boolean)) {
    const outer = modules.at(-1);
    const path = outer ? `${outer.path}.${name}` : name;
    const goesOn = running.find((module) => module.name === name && module.outer === outer);
    modules.push(goesOn ?? { kind: "module", key: `module ${index} ${path}`, name, path, outer });
  }
  modulesOfCall.push(modules);
  if (call.api) modulesOfLastApi = modules;
}

const fusedGroupOf = new Map(
  data.fused.groups.flatMap((group) => {
    const { launches } = group;
    const name = `${launches.length > 1 ? "kernels" : "kernel"} ${launches.join(", ")}`;
    const named = { ...group, name, call: data.fused.launches[launches.at(-1)].call };
    return group.nodes.map((id) => [id, named]);
  }),
);

export class Scene {
  constructor({ step, grouping, modules, ghosts }) {
    this.step = step;
    this.isFused = isFused(step);
    this.fusedGroupOf = this.isFused ? fusedGroupOf : new Map();
    this.root = { kind: "root", key: "root", children: [] };
    this.items = new Map();
    this.edges = [];
    const leaves = this.#makeLeaves(ghosts);
    const before = ghosts && step ? nodesAt(step - 1) : new Map();
    for (const leaf of leaves.toReversed()) this.#connect(leaf, before.get(leaf.node.id));
    this.edges.reverse();

    const isInput = ({ node }) => isTensor(node) && node.role !== "output";
    const groupsOf = this.#grouper(grouping, modules);
    for (const leaf of leaves) if (!isInput(leaf)) this.#place(leaf, groupsOf(leaf.node));
    this.#tidy(this.root, leaves.length > SMALL_GRAPH);
    this.#placeInputs(leaves.filter(isInput));
    this.#chooseOpen();
    this.#shareOut(launchesAt(step));
  }

  /** The innermost module of a call that is drawn. */
  moduleOf(call) {
    return (modulesOfCall[call] ?? []).map(({ key }) => this.items.get(key)).findLast(Boolean);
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
    const shown = [
      ...(removedAfter.get(undefined) ?? []),
      ...[...nodes.values()].flatMap(withGhosts),
    ];
    return shown.map((node) =>
      this.#add({ kind: "node", key: nodeKey(node.id), node, ...changes.get(node.id) }),
    );
  }

  #add(item) {
    this.items.set(item.key, item);
    return item;
  }

  /**
   * A wire that lost nodes is drawn through them, and any other old wire as a ghost. Readers are
   * connected first, so a removed node knows by then whether it lies on a live wire.
   */
  #connect(target, old) {
    const add = ({ id, result, type, constant }, isGhost) => {
      if (constant !== undefined) return;
      const source = this.items.get(nodeKey(id));
      source.isOnLiveWire ||= !isGhost;
      this.edges.push({
        source,
        target,
        value: `${id} ${result} ${isGhost}`,
        type: data.types[type],
        isGhost,
      });
    };
    for (const [index, operand] of [...target.node.operands.entries()].reverse()) {
      const former = old?.operands[index];
      if (target.status === "removed") {
        add(operand, !target.isOnLiveWire);
      } else if (!former || former.id === operand.id) {
        add(operand, false);
      } else {
        const isBypass = wasOnlyBypassed(this.step, former, operand);
        add(former, !isBypass);
        if (!isBypass) add(operand, false);
      }
    }
  }

  /** A function from a node to the groups around it, outermost first. */
  #grouper(grouping, withModules) {
    const modulesOf = ({ call }) => (withModules && modulesOfCall[call]) || [];
    return (node) => {
      const fused = grouping === "kernel" && this.fusedGroupOf.get(node.id);
      if (fused) {
        const key = `kernel ${fused.launches[0]}`;
        return [...modulesOf(fused), { kind: "kernel", key, name: fused.name, fused }];
      }
      const name = grouping === "call" && data.calls[node.call]?.api;
      const calls = name ? [{ kind: "call", key: `call ${node.call}`, name, call: node.call }] : [];
      return [...modulesOf(node), ...calls];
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
  #tidy(group, isLarge) {
    while (
      group.kind === "module" &&
      group.children.length === 1 &&
      group.children[0].kind === "module"
    ) {
      const [{ key, name, path, children }] = group.children;
      Object.assign(group, { name: `${group.name}.${name}`, path, children: [] });
      children.forEach((child) => adopt(group, child));
      this.items.delete(key);
    }
    if (isLarge && group.kind !== "run" && group.children.some(isModule)) this.#groupRuns(group);
    for (const child of group.children) if (child.children) this.#tidy(child, isLarge);
    for (let level = 0; group.children.length > MOST_CHILDREN; level += 1) {
      const children = group.children.splice(0);
      const count = Math.ceil(children.length / (MOST_CHILDREN / 2));
      for (const [index, child] of children.entries()) {
        const number = Math.floor((index * count) / children.length) + 1;
        const key = `${group.key} part ${level} ${number}`;
        const part = { kind: "part", key, name: `part ${number} of ${count}`, children: [] };
        adopt(
          ensure(this.items, key, () => adopt(group, part)),
          child,
        );
      }
    }
  }

  /** Groups each long run of calls between two modules, and a long row of outputs. */
  #groupRuns(group) {
    let previous = "start";
    const runs = Map.groupBy(group.children.splice(0), (child) => {
      if (child.node?.role === "output") return "outputs";
      // A module's view may be recorded long after the module has run, so it ends no run.
      if (!isModule(child) || isOnlyViews(child)) return `after ${previous}`;
      previous = child.key;
      return child.key;
    });
    for (const [place, members] of runs) {
      const isLong = members.filter((member) => !isOnlyViews(member)).length > MOST_LOOSE_CALLS;
      const name = place === "outputs" ? place : nameOfRun(members);
      const run = { kind: "run", key: `${group.key} ${place}`, name, children: [] };
      const parent = isLong ? adopt(group, this.#add(run)) : group;
      members.forEach((member) => adopt(parent, member));
    }
  }

  #placeInputs(inputs) {
    const readers = new Map();
    for (const { source, target } of this.edges) ensure(readers, source, () => []).push(target);
    const areMany = inputs.filter(({ node }) => node.role === "input").length > MOST_LOOSE_INPUTS;
    for (const leaf of inputs) {
      const goesInside = areMany || leaf.node.role === "weight";
      if (readers.has(leaf)) {
        adopt(goesInside ? homeOf(readers.get(leaf)) : this.root, leaf);
      } else if (goesInside || leaf.node.written) {
        this.items.delete(leaf.key); // a tensor that is only written shows as an output
      } else {
        adopt(this.root, leaf);
      }
    }
  }

  /** A small graph starts open. Of a large one, only a module or call that is most of it does. */
  #chooseOpen() {
    const total = leavesOf(this.root).length;
    for (const item of this.items.values()) {
      const isMost = item.kind !== "run" && leavesOf(item).length > OPEN_SHARE * total;
      item.startsOpen = total <= SMALL_GRAPH || isMost;
    }
  }

  /** A kernel counts in its node and the groups around it, or in its call once the node is gone. */
  #shareOut(launches) {
    for (const item of [this.root, ...this.items.values()]) item.launches = [];
    for (const launch of launches) {
      const leaf = this.items.get(nodeKey(launch.node));
      const owner =
        leaf?.node.call === launch.call
          ? leaf
          : (this.items.get(`call ${launch.call}`) ?? this.moduleOf(launch.call) ?? this.root);
      for (const item of [owner, ...ancestors(owner)]) item.launches.push(launch);
    }
  }
}

const isModule = ({ kind }) => kind === "module";
const isOnlyViews = (item) => leavesOf(item).every(({ node }) => node.role === "view");

/** A weight that a later stage reads too, as a backward pass does, stays with its first readers. */
function homeOf(readers) {
  const outermost = (item) => ancestors(item).at(-2);
  return commonGroup(readers.filter((reader) => outermost(reader) === outermost(readers[0])));
}

/** After the file that most of it comes from. */
function nameOfRun(members) {
  const files = members.flatMap(leavesOf).map(({ node }) => data.calls[node.call]?.file ?? "");
  const [[file]] = [...Map.groupBy(files, (x) => x).values()].sort((a, b) => b.length - a.length);
  return file ? `calls in ${fileName(file)}` : "calls";
}

function adopt(parent, child) {
  child.parent = parent;
  parent.children.push(child);
  return child;
}

export function commonGroup(items) {
  return ancestors(items[0]).find((group) =>
    items.every((item) => ancestors(item).includes(group)),
  );
}
