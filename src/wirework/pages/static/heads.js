// The layer-by-head map. Returns the total at which its colours are strongest.
function drawHeads(canvas, data, totals, chosen) {
  const [layers, heads, left, span] = [data.layers.at(-1), data.heads, 34, 270];
  const columns = totals.length / layers; // the component graph also has the MLP on each head
  const across = (span - 12) / columns;
  const down = Math.max(8, Math.min(across, 24, 210 / layers));
  const x = (head) => left + head * across + (head >= heads ? 4 : 0) + (head > heads ? 4 : 0);
  const y = (layer) => (layers - 1 - layer) * down;
  const peak = Math.max(...totals.map(Math.abs));
  const bottom = layers * down;

  // A node sits in the column that the graph gives it. A mixer spans the columns of the heads that it stands in for.
  const inLayers = [...data.nodes.keys()].filter((node) => data.layers[node] >= 0 && data.layers[node] < layers);
  const cells = inLayers.map((node) => {
    const total = totals[data.layers[node] * columns + data.columns[node]];
    const share = 100 * Math.sqrt(Math.abs(total) / (peak || 1));
    const names = [data.nodes[node], ...groupsOf(data, node).map((group) => group.name)];
    return svg("rect", {
      class: node === chosen ? "cell chosen" : "cell",
      x: x(data.columns[node]),
      y: y(data.layers[node]),
      width: (data.roles[node] === "mixer" ? heads : 1) * across - 1,
      height: down - 1,
      fill: `color-mix(in srgb, ${data.colours[signOf(total)]} ${share.toFixed(1)}%, #f4f5f7)`,
      "data-node": node,
    }, svg("title", {}, `${names.join(", ")}  ${signed(total)}`));
  });

  const tick = (at, text) => svg("text", { class: "tick", ...at }, String(text));
  const every = (count, step) => Array.from({ length: Math.ceil(count / step) }, (_, n) => n * step);
  const step = Math.ceil(16 / across);
  canvas.setAttribute("viewBox", `0 0 ${left + span} ${bottom + 30}`);
  canvas.replaceChildren(
    ...cells,
    ...every(layers, Math.ceil(12 / down)).map((layer) => tick({ x: left - 10, y: y(layer) + down / 2 }, layer)),
    ...every(heads - step + 1, step).map((head) => tick({ x: x(head) + across / 2, y: bottom + 8 }, head)),
    tick({ x: x(heads) + across / 2, y: bottom + 8 }, "MLP"),
    ...every(columns - heads - 1, step).slice(1).map((head) => tick({ x: x(heads + 1 + head) + across / 2, y: bottom + 8 }, head)),
    tick({ x: left + span / 2, y: bottom + 22 }, columns > heads + 1 ? "head, then the MLP on each head" : "head"),
    tick({ transform: `translate(6 ${bottom / 2}) rotate(-90)` }, "layer"),
  );
  return peak;
}
