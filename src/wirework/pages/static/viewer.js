// The viewer's state and controls: which circuit, how many edges, and the node or search in focus.
const PORTS = ["q", "k", "v", ""];
const STOPS = [1, 2, 3, 5, 7, 10, 15, 20, 25, 30, 40, 50, 60, 80, 100, 150, 200, 300, 500, 750, 1000, 1500, 2000];
const LISTED = 12;
const LISTED_EACH_WAY = 6;

function edgesOf(data, view) {
  return view.scores.map((score, rank) => {
    const [sender, target, port] = [view.senders[rank], view.targets[rank], PORTS[view.ports[rank]]];
    const name = `${data.nodes[sender]}->${data.nodes[target]}${port && `<${port}>`}`;
    return { rank, sender, target, port, score, error: view.errors?.[rank], name };
  });
}

function edgesInAndOut(edges, node) {
  return [edges.filter((edge) => edge.target === node), edges.filter((edge) => edge.sender === node)];
}

function detailsHeading(title) {
  return html("header", {}, html("h3", {}, title), html("button", { type: "button", class: "clear" }, "Clear"));
}

// All that the panel shows of the chosen node.
function nodeDetails(data, view, node, edges, lists) {
  const heading = detailsHeading([data.nodes[node], ...groupsOf(data, node).map((group) => group.name)].join(", "));
  const [into, outOf] = edgesInAndOut(edges, node);
  const start = [heading, ...explanationOf(data.explained[data.nodes[node]])];
  if (!into.length && !outOf.length) return [...start, html("p", { class: "reason" }, whyNoEdges(view, data.nodes[node]))];
  const details = [
    ...start,
    listEdges(data, "Edges in", into, LISTED_EACH_WAY, lists),
    listEdges(data, "Edges out", outOf, LISTED_EACH_WAY, lists),
  ];
  // Otherwise an empty list would read as a fact about the circuit.
  if (edges.length < view.kept) details.push(html("p", { class: "small" }, `Only among ${held(view)}.`));
  return details;
}

function searchDetails(data, { hits, reason }, lists) {
  const found = reason ? html("p", { class: "reason" }, reason) : listEdges(data, "Matching edges", hits, LISTED, lists);
  return [detailsHeading("Search"), found];
}

// Leaves in the legend only what is in the drawing. A node in several groups has the first one's colour.
function trimLegend(root, data, edges) {
  const nodes = new Set(edges.flatMap((edge) => [edge.sender, edge.target]));
  const keys = new Set([
    ...edges.flatMap((edge) => [signOf(edge.score), edge.port || "v", "width"]),
    ...[...nodes].map((node) => `group ${data.groups.indexOf(groupsOf(data, node)[0])}`),
  ]);
  for (const entry of root.querySelectorAll("[data-key]")) entry.hidden = !keys.has(entry.dataset.key);
}

function startViewer(root) {
  const part = (selector) => root.querySelector(selector);
  const data = JSON.parse(part("script").textContent);
  const [choice, slider, box, panel] = ["select", "[type=range]", "[type=search]", ".edges"].map(part);
  const expanded = new Set(); // the titles of the lists that are shown in full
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
      ? `This page holds ${held(view)}; the map counts all of them.`
      : `This page holds every kept edge (${whole(view.kept)}).`;
    draw();
  }

  function draw() {
    const count = stops[slider.value];
    const found = box.value.trim() ? search(data, view, edges, box.value) : null;
    // What was asked for is drawn even when it is too weak for the slider.
    let [lit, asked] = [null, []];
    if (chosen !== null) {
      lit = new Set(edgesAt(edges, chosen));
      asked = edgesInAndOut(edges, chosen).flatMap((list) => list.slice(0, LISTED_EACH_WAY));
    } else if (found) {
      lit = new Set(found.hits);
      asked = found.hits.slice(0, LISTED);
    }
    const drawn = new Set([...edges.slice(0, count), ...asked]);
    drawWiring(part(".wiring"), data, [...drawn], lit, chosen);
    trimLegend(root, data, [...drawn]);
    const peak = drawHeads(part(".heads"), data, view.totals, chosen);
    part(".low").textContent = signed(-peak);
    part(".high").textContent = signed(peak);
    part(".count").textContent = whole(count) + (drawn.size > count ? ` and ${drawn.size - count} weaker` : "");
    slider.setAttribute("aria-valuetext", `${count} edges`);

    const lists = { drawn, expanded };
    if (chosen !== null) panel.replaceChildren(...nodeDetails(data, view, chosen, edges, lists));
    else if (found) panel.replaceChildren(...searchDetails(data, found, lists));
    else panel.replaceChildren(listEdges(data, "Strongest edges", edges, LISTED, lists));
    panel.classList.toggle("in-focus", lit !== null);
  }

  const nodeBox = (node) => part(`.node[data-node="${node}"]`);
  const reveal = (element) => element?.scrollIntoView({ block: "nearest" });

  // Drawing replaces every node, so the keyboard's place is put back afterwards.
  function choose(node, query = "") {
    const place = node ?? document.activeElement.dataset.node ?? chosen;
    const hadFocus = root.contains(document.activeElement);
    [chosen, box.value] = [node, query];
    expanded.clear();
    draw();
    panel.scrollTop = 0;
    if (hadFocus && document.activeElement === document.body) nodeBox(place)?.focus({ preventScroll: true });
    if (node !== null) reveal(nodeBox(node));
    if (node !== null || query) reveal(part("aside > div"));
  }

  // The node's edges may add rows above it. The page follows, so that the node stays under the pointer.
  function toggleNode(element) {
    const node = Number(element.dataset.node);
    const before = element.matches(".node") ? element.getBoundingClientRect().top : null;
    choose(node === chosen ? null : node);
    if (before === null || !nodeBox(node)) return;
    window.scrollBy(0, nodeBox(node).getBoundingClientRect().top - before);
    if (chosen !== null) [nodeBox(node), part("aside > div")].forEach(reveal);
  }

  function toggleList(title) {
    if (!expanded.delete(title)) expanded.add(title);
    draw();
    part(`[data-list="${title}"]`).focus();
  }

  function activate({ target }) {
    const [node, group, list] = ["[data-node]", ".groups button", "[data-list]"].map((kind) => target.closest(kind));
    if (node) toggleNode(node);
    else if (group) choose(null, box.value === group.textContent ? "" : group.textContent);
    else if (list) toggleList(list.dataset.list);
    else if (target.closest(".wiring, .clear")) choose(null);
  }

  // Enter chooses the node that the search names, or else goes to the strongest edge that it finds.
  function submitSearch() {
    if (!box.value.trim()) return;
    const { node, hits } = search(data, view, edges, box.value);
    if (node !== null) choose(node, box.value);
    else if (hits.length) reveal(nodeBox(hits[0].target));
  }

  root.addEventListener("click", activate);
  root.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && event.target === box) submitSearch();
    if ((event.key === "Enter" || event.key === " ") && event.target.matches(".node")) {
      event.preventDefault();
      activate(event);
    }
  });
  // On the document, since a click on the map leaves the keyboard outside the viewer.
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && (chosen !== null || box.value || expanded.size)) choose(null);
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
