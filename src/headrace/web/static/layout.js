// Where a graph's boxes and lines go. Each box gets `x` and `y`, its centre, and each edge gets `points`.

/** dagre's time grows steeply. Past these, boxes are set in plain columns, which takes time in proportion. */
const [MOST_BOXES, MOST_EDGES, MOST_BENDS] = [200, 500, 2500];
const [ACROSS, DOWN] = [56, 22];
let last = {};

/** Place boxes, and the frames of open groups, and give the frames that were placed. */
export function layOut(boxes, frames, edges) {
  const parts = [...boxes, ...frames, ...edges];
  const shape = JSON.stringify(parts.map((it) => [it.id, it.group, it.width, it.label, it.from?.id, it.to?.id]));
  if (shape === last.shape) {
    // A live page mostly changes colours alone.
    last.parts.forEach(({ x, y, width, height, points }, at) => Object.assign(parts[at], { x, y, width, height, points }));
  } else {
    const columns = columnsOf(boxes, edges);
    const isSmall = boxes.length <= MOST_BOXES && edges.length <= MOST_EDGES && bends(columns, edges) <= MOST_BENDS;
    isSmall ? withDagre(boxes, frames, edges) : inColumns(columns, edges);
    last = { shape, parts, isSmall };
  }
  return last.isSmall ? frames : [];
}

/** dagre routes an edge through each column that it crosses, and adds two columns for each level of frames. */
function bends(columns, edges) {
  const depthOf = (each) => (each.parent ? 1 + depthOf(each.parent) : 0);
  const depth = Math.max(0, ...[...columns.keys()].map(depthOf));
  return (2 * depth + 1) * edges.reduce((sum, { from, to }) => sum + Math.abs(columns.get(to) - columns.get(from)), 0);
}

function withDagre(boxes, frames, edges) {
  // Numbers name the nodes, since a task may be called "constructor".
  const names = new Map([...boxes, ...frames].map((each, position) => [each, `n${position}`]));
  const graph = new dagre.graphlib.Graph({ compound: true });
  graph.setGraph({ rankdir: "LR", ranksep: frames.length ? 0.7 * ACROSS : ACROSS, nodesep: frames.length ? 2 * DOWN : DOWN });
  for (const [each, name] of names) graph.setNode(name, each);
  for (const [each, name] of names) if (each.parent) graph.setParent(name, names.get(each.parent));
  for (const edge of edges) {
    Object.assign(edge, edge.label && { width: 6.5 * edge.label.length, height: 14, labelpos: "c" });
    graph.setEdge(names.get(edge.from), names.get(edge.to), edge);
  }
  dagre.layout(graph);
  for (const edge of edges) edge.points = [exit(edge.from), ...edge.points.slice(1, -1), entry(edge.to)];
}

/** Each box's column, upstream boxes first. */
function columnsOf(boxes, edges) {
  const standing = new Map(boxes.map((box) => [box, { waits: 0, column: 0, next: [] }]));
  for (const { from, to } of edges) {
    standing.get(from).next.push(to);
    standing.get(to).waits += 1;
  }
  const ordered = new Set(boxes.filter((box) => !standing.get(box).waits));
  for (const box of ordered) {
    for (const other of standing.get(box).next) {
      const its = standing.get(other);
      its.column = Math.max(its.column, standing.get(box).column + 1);
      if (--its.waits === 0) ordered.add(other);
    }
  }
  // Folded groups can wait for one another, and so be missing from the order.
  return new Map([...ordered, ...boxes].map((box) => [box, standing.get(box).column]));
}

function inColumns(columns, edges) {
  const width = [...columns.keys()].reduce((most, box) => Math.max(most, box.width), 0);
  const heights = [];
  for (const [box, column] of columns) {
    heights[column] = (heights[column] ?? 0) + box.height + DOWN;
    Object.assign(box, { x: column * (width + 2 * ACROSS), y: heights[column] });
  }
  for (const edge of edges) edge.points = [exit(edge.from), entry(edge.to)];
}

const exit = (box) => ({ x: box.x + box.width / 2, y: box.y });
const entry = (box) => ({ x: box.x - box.width / 2, y: box.y });
