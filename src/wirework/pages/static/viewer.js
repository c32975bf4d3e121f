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
function nodeDetails(data, view, node, edges, lists, showsMoreRows) {
  const heading = detailsHeading([data.nodes[node], ...groupsOf(data, node).map((group) => group.name)].join(", "));
  const [into, outOf] = edgesInAndOut(edges, node);
  const start = [heading, ...explanationOf(data, node, showsMoreRows)];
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

function startViewer(root, number) {
  const part = (selector) => root.querySelector(selector);
  const data = JSON.parse(part("script").textContent);
  const [choice, slider, box, panel] = ["select", "[type=range]", "[type=search]", ".edges"].map(part);
  const expanded = new Set(); // the titles of the lists that are shown in full
  let view, edges, stops;
  // What the reader chose is kept in the browser's history, so that Back and Reload bring it back.
  const key = `${number} of ${part("script").textContent.length}`; // the file may have been written anew since
  const earlier = { shown: 0, query: "", wanted: 50, chosen: null, ...history.state?.[key] };
  let { wanted, chosen } = earlier;
  let showsMoreRows = false;
  [choice.selectedIndex, box.value] = [earlier.shown, earlier.query];

  function remember() {
    history.replaceState({ ...history.state, [key]: { shown: choice.selectedIndex, query: box.value, wanted, chosen } }, "");
  }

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

  // Drawing replaces every node and button, so the keyboard's place is put back afterwards: on a node, or on the lists.
  function draw(place = document.activeElement.dataset.node) {
    const hadFocus = root.contains(document.activeElement);
    replaceDrawing();
    const hasFocus = root.contains(document.activeElement) && !document.activeElement.closest("[hidden]");
    if (hadFocus && !hasFocus) (nodeBox(place) ?? panel).focus({ preventScroll: true });
  }

  function replaceDrawing() {
    showsMoreRows = panel.querySelector("details")?.open ?? showsMoreRows;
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
    if (chosen !== null) panel.replaceChildren(...nodeDetails(data, view, chosen, edges, lists, showsMoreRows));
    else if (found) panel.replaceChildren(...searchDetails(data, found, lists));
    else panel.replaceChildren(listEdges(data, "Strongest edges", edges, LISTED, lists));
    panel.classList.toggle("in-focus", lit !== null);
    panel.classList.toggle("found", chosen === null && found !== null);
  }

  const nodeBox = (node) => part(`.node[data-node="${node}"]`);
  const reveal = (element) => element?.scrollIntoView({ block: "nearest" });

  function choose(node, query = "") {
    const place = node ?? document.activeElement.dataset.node ?? chosen;
    [chosen, box.value] = [node, query];
    expanded.clear();
    draw(place);
    panel.scrollTop = 0;
    if (node !== null) reveal(nodeBox(node));
    if (node !== null || query) [part("aside > div"), panel].forEach(reveal);
    remember();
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
  choice.addEventListener("change", () => {
    open();
    remember();
  });
  box.addEventListener("input", () => choose(null, box.value));
  slider.addEventListener("input", () => {
    wanted = stops[slider.value];
    draw();
    remember();
  });
  window.addEventListener("resize", () => draw());
  for (const button of root.closest("article").querySelectorAll("[data-view]")) {
    button.addEventListener("click", () => {
      choice.selectedIndex = Number(button.dataset.view);
      open();
      choice.focus({ preventScroll: true });
      root.scrollIntoView();
      remember();
    });
  }
  for (const button of root.closest("article").querySelectorAll("[data-choose]")) {
    button.addEventListener("click", () => {
      root.scrollIntoView();
      choose(data.nodes.indexOf(button.dataset.choose));
      (nodeBox(chosen) ?? panel).focus({ preventScroll: true });
    });
  }
  open();
}

document.querySelectorAll(".viewer").forEach(startViewer);
