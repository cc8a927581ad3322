// The coordinator's page: jobs and names, from left to right as the data flows.

const BOX = { width: 170, height: 44, across: 225, down: 60, letters: 22 };

// One node for each job's name and for each topic, service and host, also those that are only waited for.
function nodesOf({ jobs, publications, subscriptions }) {
  const nodes = new Map();
  const node = (kind, name) => {
    const id = `${kind} ${name}`;
    if (!nodes.has(id)) nodes.set(id, { kind, name, inputs: new Set(), count: 0 });
    return nodes.get(id);
  };
  jobs.forEach(job => node("job", job).count++);
  for (const { kind, name, job, offers } of publications) {
    if (kind === "process") node("job", job).wanted = Number(offers[0]);
    else node(kind, name).inputs.add(node("job", job));
  }
  for (const { kind, name, job } of subscriptions) {
    if (kind !== "process") node("job", job).inputs.add(node(kind, name));
  }
  return [...nodes.values()].sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
}

// A node stands one column past its inputs. A cycle is cut where it is first met.
function columnOf(node) {
  if (node.column == null) {
    node.column = 0;
    node.column = Math.max(node.kind === "job" ? 0 : 1, ...[...node.inputs].map(input => columnOf(input) + 1));
  }
  return node.column;
}

function box(node) {
  const { kind, name, inputs, count, wanted, x, y } = node;
  const isAbsent = kind === "job" ? count < wanted : inputs.size === 0;
  const processes = wanted ? `${count} of ${wanted} processes` : count > 1 ? `${count} jobs` : "job";
  const letters = [...name];
  return svg("g", { class: `${kind === "job" ? "job" : "name"} ${isAbsent ? "absent" : ""}`, transform: `translate(${x} ${y})` },
    svg("title", {}, name),
    svg("rect", { width: BOX.width, height: BOX.height, rx: kind === "job" ? 5 : BOX.height / 2 }),
    svg("text", { x: BOX.width / 2, y: 19 }, letters.length > BOX.letters ? `${letters.slice(0, BOX.letters - 1).join("")}…` : name),
    svg("text", { x: BOX.width / 2, y: 35, class: "faint" }, kind === "job" ? processes : isAbsent ? `${kind}, waited for` : kind));
}

function arrow(from, to) {
  const [x1, y1, x2, y2] = [from.x + BOX.width, from.y + BOX.height / 2, to.x - 1, to.y + BOX.height / 2];
  return svg("path", { d: `M${x1} ${y1} C${x1 + 30} ${y1} ${x2 - 30} ${y2} ${x2} ${y2}`, "marker-end": "url(#head)" });
}

function graph(nodes) {
  const columns = [];
  nodes.forEach(node => (columns[columnOf(node)] ??= []).push(node));
  const rows = Math.max(...columns.flatMap(column => column.length));
  const level = ({ inputs }) => Math.min(...[...inputs].map(input => input.y ?? 0), rows * BOX.down);
  columns.forEach((column, across) => column.sort((a, b) => level(a) - level(b)).forEach((node, down) => {
    node.x = 2 + across * BOX.across;
    node.y = 2 + (down + (rows - column.length) / 2) * BOX.down;
  }));
  const size = { width: (columns.length - 1) * BOX.across + BOX.width + 4, height: (rows - 1) * BOX.down + BOX.height + 4 };
  return svg("svg", { class: "graph", role: "img", "aria-label": "Jobs and topics", ...size },
    svg("marker", { id: "head", markerWidth: 6, markerHeight: 6, refX: 6, refY: 3, orient: "auto" }, svg("path", { d: "M0 0 6 3 0 6z" })),
    nodes.map(node => [...node.inputs].map(input => arrow(input, node))),
    nodes.map(box));
}

show(catalog => {
  document.title = "Coordinator · Tidemill";
  const nodes = nodesOf(catalog);
  const users = ({ kind, name }) => catalog.subscriptions.filter(it => it.kind === kind && it.name === name).map(it => it.job);
  const row = it => [it.name, it.kind, it.job, it.address, it.kind === "process" ? "" : users(it).join(", ")];
  return [
    html("header", {}, html("h1", {}, "Coordinator"), faint(catalog.address)),
    card("Jobs and topics", "", nodes.length > 0 ? graph(nodes) : faint("No job is registered.")),
    catalog.publications.length > 0 && card("Names", "", table(["Name", "Kind", "Job", "Address", "Used by"], catalog.publications.map(row))),
  ];
});
