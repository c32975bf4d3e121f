// The circuit by layer. Columns come with the data; here the rows in use are closed up and drawn.
const PORT_OFFSETS = { q: -14, k: 0, v: 14, "": 0 };
const NODE = { width: 54, height: 20 };
const GUTTER = 30;

// `lit` is the set of edges to pick out, or null for all alike.
function drawWiring(canvas, data, edges, lit, chosen) {
  const width = Math.max(canvas.parentElement.clientWidth, 320);
  const layout = data.layouts[width < 660 ? "narrow" : "wide"];
  const nodes = [...new Set(edges.flatMap((edge) => [edge.sender, edge.target]))].sort((a, b) => a - b);
  const rows = [...new Set(nodes.map((node) => layout.rows[node]))].sort((a, b) => b - a);
  const pitch = Math.max(34, Math.min(72, 720 / rows.length));
  const x = (node) => GUTTER + (layout.across[node] * (width - GUTTER)) / layout.columns;
  const y = (node) => (rows.indexOf(layout.rows[node]) + 0.5) * pitch;
  canvas.setAttribute("viewBox", `0 0 ${width} ${Math.max(rows.length, 1) * pitch}`);

  const last = data.layers.at(-1);
  const layers = [...new Set(nodes.map((node) => data.layers[node]))].filter((n) => n >= 0 && n < last);
  const bands = layers.flatMap((layer, index) => {
    const heights = nodes.filter((node) => data.layers[node] === layer).map(y);
    const top = Math.min(...heights) - pitch / 2;
    const height = Math.max(...heights) + pitch / 2 - top;
    return [
      svg("rect", { class: index % 2 ? "band" : "band shaded", y: top, width, height }),
      svg("text", { class: "tick", x: 16, y: top + height / 2 }, `L${layer}`),
    ];
  });

  const peak = Math.max(...edges.map((edge) => Math.abs(edge.score))) || 1;
  const faded = (edge) => lit !== null && !lit.has(edge);
  const curves = [...edges].reverse().sort((a, b) => faded(b) - faded(a)).map((edge) => {
    const [x0, y0] = [x(edge.sender), y(edge.sender) - NODE.height / 2];
    const [x1, y1] = [x(edge.target) + PORT_OFFSETS[edge.port], y(edge.target) + NODE.height / 2];
    const bend = Math.min((y0 - y1) / 2, pitch);
    const strength = Math.sqrt(Math.abs(edge.score) / peak);
    const opacity = faded(edge) ? 0.07 : Math.min(0.95, (lit ? 0.6 : 0.15) + 1.3 * strength);
    return svg("path", {
      class: `edge ${signOf(edge.score)} ${edge.port} ${faded(edge) ? "faded" : ""}`,
      d: `M${x0} ${y0}C${x0} ${y0 - bend} ${x1} ${y1 + bend} ${x1} ${y1}`,
      "stroke-width": 0.6 + 4.6 * strength ** 1.5,
      "stroke-opacity": opacity,
    }, svg("title", {}, `${edge.name}  ${signed(edge.score)}`));
  });

  const near = new Set(edges.filter((edge) => !faded(edge)).flatMap((edge) => [edge.sender, edge.target]));
  const boxes = nodes.map((node) => {
    const [name, groups] = [data.nodes[node], groupsOf(data, node)];
    const box = svg("rect", { x: -NODE.width / 2, y: -NODE.height / 2, ...NODE, rx: 6 });
    if (groups.length) box.style.fill = groups[0].colour;
    return svg("g", {
      class: `node ${data.roles[node] === "head" ? "head" : ""} ${near.has(node) ? "" : "faded"}`,
      transform: `translate(${x(node)} ${y(node)})`,
      tabindex: 0,
      role: "button",
      "aria-label": name,
      "aria-pressed": node === chosen,
      "data-node": node,
    }, box, svg("text", {}, name), svg("title", {}, [name, ...groups.map((group) => group.name)].join(", ")));
  });
  const empty = edges.length ? [] : [svg("text", { class: "tick", x: width / 2, y: pitch / 2 }, "No edges to draw")];
  canvas.replaceChildren(...bands, ...curves, ...boxes, ...empty);
}
