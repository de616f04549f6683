// Draws the graph in #graph-data, with groups that fold, and lets it be moved and zoomed.
import { layOut } from "./layout.js";
import { ARROWS } from "./page.js";

const svg = document.getElementById("graph");
const read = () => JSON.parse(document.getElementById("graph-data").dataset.graph);
/** Larger graphs start with their groups folded. */
const MOST_UNFOLDED = 40;
const [LONGEST_LABEL, SMALLEST_READABLE] = [34, 0.55];
let data = read();
let folded = new Set(data.nodes.length > MOST_UNFOLDED ? data.groups.map((group) => group.id) : []);
let bounds;
const view = { x: 0, y: 0, scale: 1 };
const scene = make("g", {}, svg);

function make(tag, attributes, parent, text) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  if (text !== undefined) made.textContent = text;
  parent.append(made);
  return made;
}

/** The boxes, frames and edges that show, given which groups are folded. */
function visible() {
  const groups = new Map(data.groups.map((group) => [group.id, { ...group, isGroup: true, size: 0 }]));
  const [boxes, frames, boxOf, edges] = [new Set(), new Set(), new Map(), new Map()];
  for (const node of data.nodes) {
    const chain = [{ ...node }];
    for (const each of chain) if (groups.has(each.group)) chain.push((each.parent = groups.get(each.group)));
    chain.reverse();
    const depth = chain.findIndex((each) => !each.isGroup || folded.has(each.id));
    chain.slice(0, depth).forEach((frame) => frames.add(frame));
    const box = chain[depth];
    if (box.isGroup) box.note = `${++box.size} tasks`;
    boxes.add(box);
    boxOf.set(node.id, box);
  }
  for (const box of boxes) {
    box.text = `${box.isGroup ? "▸ " : ""}${box.label.length > LONGEST_LABEL ? `${box.label.slice(0, LONGEST_LABEL)}…` : box.label}`;
    const letters = [...box.text].reduce((sum, letter) => sum + (letter > "\u2e7f" ? 1.7 : 1), 0);
    Object.assign(box, { width: 26 + Math.max(7.6 * letters, 6.1 * box.note.length, 90), height: 62 });
  }
  for (const [first, then, label] of data.edges) {
    const [from, to] = [boxOf.get(first), boxOf.get(then)];
    if (from !== to) edges.set(`${from.id}\n${to.id}`, { from, to, label });
  }
  return [[...boxes], [...frames], [...edges.values()]];
}

function makeFoldable(element, group) {
  const attributes = { role: "button", tabindex: 0, "aria-expanded": !folded.has(group.id), "data-group": group.id };
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
}

function drawBox(box) {
  const { width, height } = box;
  const transform = `translate(${box.x - width / 2} ${box.y - height / 2})`;
  const made = make(box.href ? "a" : "g", { class: `node s-${box.state}`, transform, ...(box.href && { href: box.href }) }, scene);
  if (box.isGroup) makeFoldable(made, box);
  if (box.stacked || box.isGroup) make("rect", { class: "box", x: 4, y: 4, width, height, rx: 8 }, made);
  make("rect", { class: "box", width, height, rx: box.state === "asset" ? 20 : 8 }, made);
  const hasState = !["none", "asset"].includes(box.state);
  make("text", { x: 13, y: hasState ? 21 : 28 }, made, box.text);
  make("text", { class: "note", x: 13, y: hasState ? 37 : 44 }, made, box.note);
  if (hasState) make("text", { class: "note standing", x: 13, y: 52 }, made, box.state.replaceAll("_", " "));
  make("title", {}, made, box.label);
}

function curve([first, ...rest]) {
  const bends = rest.map((point, at) => {
    const before = rest[at - 1] ?? first;
    const middle = (before.x + point.x) / 2;
    return `C${middle} ${before.y} ${middle} ${point.y} ${point.x} ${point.y}`;
  });
  return `M${first.x} ${first.y}${bends.join("")}`;
}

function draw() {
  const [boxes, open, edges] = visible();
  const focused = [...scene.querySelectorAll("a, [role]")].indexOf(document.activeElement);
  scene.replaceChildren();
  for (const frame of layOut(boxes, open, edges)) {
    const [x, y] = [frame.x - frame.width / 2, frame.y - frame.height / 2];
    make("rect", { class: "frame", x, y, width: frame.width, height: frame.height, rx: 10 }, scene);
    makeFoldable(make("text", { x: x + 10, y: y + 18 }, scene, `▾ ${frame.label}`), frame);
  }
  const ends = edges.map(({ points }) => points.at(-1));
  make("path", { class: "edge", d: edges.map(({ points }) => curve(points)).join("") }, scene);
  make("path", { class: "tip", d: ends.map(({ x, y }) => `M${x} ${y}l-7 -4v8z`).join("") }, scene);
  for (const { label, x, y } of edges.filter((edge) => edge.label && edge.x)) {
    make("text", { class: "note", x, y: y - 5, "text-anchor": "middle" }, scene, label);
  }
  boxes.forEach(drawBox);
  bounds = scene.getBBox();
  scene.querySelectorAll("a, [role]")[focused]?.focus({ preventScroll: true });
}

function move(across, down, factor = 1, x = svg.clientWidth / 2, y = svg.clientHeight / 2) {
  const scale = Math.min(Math.max(view.scale * factor, 0.005), 3);
  const change = scale / view.scale;
  Object.assign(view, { scale, x: x - (x - view.x) * change + across, y: y - (y - view.y) * change + down });
  scene.setAttribute("transform", `translate(${view.x} ${view.y}) scale(${scale})`);
}

/** Show it all or, if that would be smaller than `least`, its top left corner. */
function fit(least = 0) {
  const [width, height] = [svg.clientWidth, svg.clientHeight];
  const scale = Math.max(Math.min((width - 60) / bounds.width, (height - 60) / bounds.height, 1.15), least);
  const centred = (room, from, length) => Math.max((room - length * scale) / 2, 30) - from * scale;
  Object.assign(view, { scale, x: centred(width, bounds.x, bounds.width), y: centred(height, bounds.y, bounds.height) });
  move(0, 0);
}

function refold(ids) {
  folded = new Set(ids);
  draw();
  fit(SMALLEST_READABLE);
}

function toggle(target) {
  const id = target.closest("[data-group]")?.dataset.group;
  if (id === undefined) return;
  refold(folded.delete(id) ? folded : folded.add(id));
  [...scene.querySelectorAll("[data-group]")].find((each) => each.dataset.group === id)?.focus({ preventScroll: true });
}

const ACTIONS = {
  fit: () => fit(),
  in: () => move(0, 0, 1.25),
  out: () => move(0, 0, 0.8),
  fold: () => refold(data.groups.map((group) => group.id)),
  unfold: () => refold([]),
};
for (const button of document.querySelectorAll("[data-graph-do]")) button.onclick = ACTIONS[button.dataset.graphDo];

svg.addEventListener("click", ({ target }) => toggle(target));
svg.addEventListener("pointermove", (event) => event.buttons === 1 && move(event.movementX, event.movementY));
svg.addEventListener("wheel", (event) => {
  event.preventDefault();
  const { left, top } = svg.getBoundingClientRect();
  move(0, 0, Math.exp(-event.deltaY / 500), event.clientX - left, event.clientY - top);
});
svg.addEventListener("keydown", (event) => {
  const zoom = { "+": ACTIONS.in, "=": ACTIONS.in, "-": ACTIONS.out }[event.key];
  if (ARROWS[event.key]) move(...ARROWS[event.key].map((step) => -60 * step));
  else if (zoom && !event.ctrlKey && !event.metaKey) zoom();
  else if (["Enter", " "].includes(event.key) && event.target.matches("[data-group]")) toggle(event.target);
  else return;
  event.preventDefault();
});
svg.addEventListener("keyup", ({ key, target }) => {
  if (key !== "Tab" || target === svg) return;
  const [box, room] = [target.getBoundingClientRect(), svg.getBoundingClientRect()];
  const isHidden = box.left < room.left || box.right > room.right || box.top < room.top || box.bottom > room.bottom;
  if (isHidden) move(room.x + room.width / 2 - box.x, room.y + room.height / 2 - box.y);
});
document.addEventListener("refreshed", () => {
  const fresh = read();
  if (JSON.stringify(fresh) === JSON.stringify(data)) return;
  data = fresh;
  draw();
});

refold(folded);
