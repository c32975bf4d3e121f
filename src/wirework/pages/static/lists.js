const errorOf = ({ error }) => (error === undefined ? [] : [html("small", {}, `\u00a0\u00b1${error}`)]);

// A list of edges, strongest first. Its heading has the button that expands it.
function listEdges(data, title, edges, limit, { drawn, expanded }) {
  const link = (node) => html("button", { type: "button", "data-node": node }, data.nodes[node]);
  const isExpanded = expanded.has(title);
  const rows = (isExpanded ? edges : edges.slice(0, limit)).map((edge) =>
    html("tr", drawn.has(edge) ? {} : { class: "undrawn", title: "Not drawn at this number of edges" },
      html("td", {}, link(edge.sender), " \u2192 ", link(edge.target), edge.port && `<${edge.port}>`),
      html("td", { class: signOf(edge.score) }, signed(edge.score), ...errorOf(edge))));
  let count = html("span", {}, String(edges.length || "none"));
  if (edges.length > limit) {
    const words = isExpanded ? `Show ${limit} of ${whole(edges.length)}` : `Show all ${whole(edges.length)}`;
    count = html("button", { type: "button", "data-list": title, "aria-expanded": isExpanded }, words);
  }
  return html("div", {}, html("h4", {}, title, count), html("table", {}, ...rows));
}
