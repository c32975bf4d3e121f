// The viewer's state and controls: which circuit, how many edges, and the node or search in focus.
const PORTS = ["q", "k", "v", ""];
const STOPS = [1, 2, 3, 5, 7, 10, 15, 20, 25, 30, 40, 50, 60, 80, 100, 150, 200, 300, 500, 750, 1000, 1500, 2000];
const LISTED = 12;

function edgesOf(data, view) {
  return view.scores.map((score, rank) => {
    const [sender, target, port] = [view.senders[rank], view.targets[rank], PORTS[view.ports[rank]]];
    const name = `${data.nodes[sender]}->${data.nodes[target]}${port && `<${port}>`}`;
    return { rank, sender, target, port, score, name };
  });
}

// A node's whole name finds that node alone: a1.h1 is not a1.h10. Anything else is a part of a name or label.
function search(data, edges, query) {
  const exact = data.nodes.indexOf(query.replace(/^(\d+)\.(\d+)$/, "a$1.h$2"));
  const named = data.groups.filter((group) => group.name.toLowerCase() === query);
  const groups = named.length ? named : data.groups.filter((group) => group.name.toLowerCase().includes(query));
  const nodes = new Set(exact < 0 ? groups.flatMap((group) => group.nodes) : [exact]);
  return edges.filter(
    (edge) => nodes.has(edge.sender) || nodes.has(edge.target) || (exact < 0 && edge.name.includes(query)),
  );
}

function listEdges(data, title, edges, limit, drawn) {
  const link = (node) => html("button", { type: "button", "data-node": node }, data.nodes[node]);
  const rows = edges.slice(0, limit).map((edge) =>
    html("tr", drawn.has(edge) ? {} : { class: "undrawn", title: "Not drawn at this number of edges" },
      html("td", {}, link(edge.sender), " \u2192 ", link(edge.target), edge.port && `<${edge.port}>`),
      html("td", { class: signOf(edge.score) }, signed(edge.score))));
  const count = edges.length > limit ? `${limit} of ${whole(edges.length)}` : edges.length || "none";
  return [html("h4", {}, title, html("span", {}, String(count))), html("table", {}, ...rows)];
}

function startViewer(root) {
  const part = (selector) => root.querySelector(selector);
  const data = JSON.parse(part("script").textContent);
  const [choice, slider, box] = ["select", "[type=range]", "[type=search]"].map(part);
  let view, edges, stops;
  let [wanted, chosen] = [50, null];

  function open() {
    view = data.views[choice.selectedIndex];
    edges = edgesOf(data, view);
    stops = [...STOPS.filter((stop) => stop < edges.length), edges.length];
    slider.max = stops.length - 1;
    slider.value = stops.findIndex((stop) => stop >= Math.min(wanted, edges.length));
    slider.disabled = stops.length === 1;
    for (const word of root.querySelectorAll("[data-word]")) word.textContent = view[word.dataset.word];
    part(".embedded").textContent = edges.length < view.kept
      ? `This page holds the ${whole(edges.length)} strongest of the ${whole(view.kept)} kept edges; the map counts all of them.`
      : `This page holds every kept edge (${whole(view.kept)}).`;
    draw();
  }

  function draw() {
    const [count, query] = [stops[slider.value], box.value.trim().toLowerCase()];
    let hits = query ? search(data, edges, query) : null;
    if (chosen !== null) hits = edges.filter((edge) => edge.sender === chosen || edge.target === chosen);
    // What was asked for is drawn even when it is too weak for the slider.
    const extra = hits?.[0]?.rank >= count ? hits.slice(0, LISTED) : [];
    const drawn = new Set([...edges.slice(0, count), ...extra]);
    drawWiring(part(".wiring"), data, [...drawn], hits && new Set(hits), chosen);
    const peak = drawHeads(part(".heads"), data, view.totals, chosen);
    part(".low").textContent = signed(-peak);
    part(".high").textContent = signed(peak);
    part(".count").textContent = whole(count) + (extra.length ? ` and ${extra.length} weaker` : "");
    slider.setAttribute("aria-valuetext", `${count} edges`);
    part(".edges").replaceChildren(...(chosen === null
      ? listEdges(data, hits ? "Matching edges" : "Strongest edges", hits ?? edges, LISTED, drawn)
      : [
        html("h3", {}, [data.nodes[chosen], ...groupsOf(data, chosen).map((group) => group.name)].join(", ")),
        ...listEdges(data, "Edges in", hits.filter((edge) => edge.target === chosen), 8, drawn),
        ...listEdges(data, "Edges out", hits.filter((edge) => edge.sender === chosen), 8, drawn),
      ]));
  }

  // Drawing replaces every node, so the keyboard's place is put back afterwards.
  function choose(node, query = "") {
    const place = node ?? document.activeElement.dataset.node;
    [chosen, box.value] = [node, query];
    draw();
    if (document.activeElement === document.body) {
      part(`.node[data-node="${place}"]`)?.focus({ preventScroll: true });
    }
  }

  function activate({ target }) {
    const [node, group] = [target.closest("[data-node]"), target.closest(".groups button")];
    if (node) choose(Number(node.dataset.node) === chosen ? null : Number(node.dataset.node));
    else if (group) choose(null, box.value === group.textContent ? "" : group.textContent);
    else if (target.closest(".wiring")) choose(null);
  }

  root.addEventListener("click", activate);
  root.addEventListener("keydown", (event) => {
    if (event.key === "Escape") choose(null);
    if ((event.key === "Enter" || event.key === " ") && event.target.matches(".node")) {
      event.preventDefault();
      activate(event);
    }
  });
  choice.addEventListener("change", open);
  box.addEventListener("input", () => choose(null, box.value));
  slider.addEventListener("input", () => {
    wanted = stops[slider.value];
    draw();
  });
  window.addEventListener("resize", draw);
  for (const button of root.closest("article").querySelectorAll("[data-view]")) {
    button.addEventListener("click", () => {
      choice.selectedIndex = Number(button.dataset.view);
      open();
      choice.focus({ preventScroll: true });
      root.scrollIntoView();
    });
  }
  open();
}

document.querySelectorAll(".viewer").forEach(startViewer);
