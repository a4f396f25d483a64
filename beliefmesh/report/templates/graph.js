// Draws one round's directed graph, with the agents on a circle. Names go in as text only.
"use strict";
const RADIUS = 220;
const MOST_LABELS = 60;
const MOST_LISTED = 12;
const byId = (id) => document.getElementById(id);
const { names, rounds } = JSON.parse(byId("graph-data").textContent);
const dot = Math.max(0.8, Math.min(6, 200 / names.length));
const angle = (agent) => (2 * Math.PI * agent) / names.length - Math.PI / 2;
const place = (agent) => [RADIUS * Math.cos(angle(agent)), RADIUS * Math.sin(angle(agent))];
const short = (name) => (name.length > 13 ? `${name.slice(0, 7)}…${name.slice(-5)}` : name);

function add(parent, tag, attributes, text = "") {
  const element = document.createElementNS(parent.namespaceURI, tag);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// An edge bends to its right, so that the two directions of a link stay apart.
function arrow([source, target], head) {
  const [x0, y0] = place(source);
  const [x1, y1] = place(target);
  const [cx, cy] = [(x0 + x1) / 2 - 0.08 * (y1 - y0), (y0 + y1) / 2 + 0.08 * (x1 - x0)];
  const heading = Math.atan2(y1 - cy, x1 - cx);
  const back = (length, turn = 0) =>
    [x1 - (dot + 2) * Math.cos(heading) - length * Math.cos(heading + turn),
     y1 - (dot + 2) * Math.sin(heading) - length * Math.sin(heading + turn)];
  return `M${x0},${y0}Q${cx},${cy} ${back(0)}M${back(head, 0.4)}L${back(0)}L${back(head, -0.4)}`;
}

function listing(agents) {
  const rest = agents.length > MOST_LISTED ? ` and ${agents.length - MOST_LISTED} more` : "";
  return agents.slice(0, MOST_LISTED).map((agent) => names[agent]).join(", ") + rest || "no one";
}

function draw() {
  const round = Number(byId("round").value);
  const chosen = Number(byId("agent").value);
  const ends = rounds[round - 1];
  const edges = Array.from({ length: ends.length / 2 }, (_, e) => [ends[2 * e], ends[2 * e + 1]]);
  const sent = edges.filter(([source]) => source === chosen);
  const heard = edges.filter(([, target]) => target === chosen);
  const path = (some, head) => some.map((edge) => arrow(edge, head)).join("");
  byId("edges").setAttribute("d", path(edges, 3 + dot));
  byId("edges").setAttribute("stroke-width", Math.max(0.05, Math.min(1.3, 10 / Math.sqrt(edges.length))));
  byId("edges").setAttribute("opacity", chosen < 0 ? 1 : 0.3);
  byId("sent").setAttribute("d", path(sent, 10));
  byId("heard").setAttribute("d", path(heard, 10));
  byId("caption").textContent =
    `${round} of ${rounds.length}: ${edges.length.toLocaleString("en")} edge${edges.length === 1 ? "" : "s"}`;
  byId("neighbours").textContent = chosen < 0
    ? "Choose an agent, or click one, to pick out its edges."
    : `${names[chosen]} sends (orange) to ${listing(sent.map(([, target]) => target))}, ` +
      `and hears (blue) from ${listing(heard.map(([source]) => source))}.`;
}

const labelStep = Math.ceil(names.length / MOST_LABELS);
names.forEach((name, agent) => {
  const [cx, cy] = place(agent);
  const group = add(byId("graph"), "g", { cursor: "pointer" });
  add(group, "title", {}, name);
  add(group, "circle", { cx, cy, r: dot });
  if (agent % labelStep === 0 && names.length - agent >= labelStep) {
    const left = cx < -1e-6;
    const turn = names.length > 8 ? (angle(agent) * 180) / Math.PI + 180 * left : 0;
    const transform = `translate(${1.06 * cx},${1.06 * cy}) rotate(${turn})`;
    add(group, "text", { transform, "text-anchor": left ? "end" : "start" }, short(name));
  }
  add(byId("agent"), "option", { value: agent }, short(name));
  group.addEventListener("click", () => {
    byId("agent").value = Number(byId("agent").value) === agent ? -1 : agent;
    draw();
  });
});
byId("round").addEventListener("input", draw);
byId("agent").addEventListener("input", draw);
draw();
