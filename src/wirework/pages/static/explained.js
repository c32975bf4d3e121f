// What `explain` found of a node: its facts, and then each drawn row as strips of shaded tokens.
function tokenStrip(title, tokens, values, peak, marked) {
  const spans = tokens.map((token, place) => {
    const share = Math.round((70 * Math.abs(values[place])) / (peak || 1));
    return html("bdi", {
      class: place === marked ? "marked" : "",
      title: String(Number(values[place].toPrecision(3))),
      style: `background:color-mix(in srgb, var(--${signOf(values[place])}) ${share}%, transparent)`,
    }, token);
  });
  return html("p", { class: "tokens" }, html("span", { class: "small" }, title), ...spans);
}

function explainedRow({ tokens, answer, effects, token, attention, looks_at, promotes, promotes_by }) {
  const peak = Math.max(...effects.map(Math.abs));
  const parts = [tokenStrip(`Where it matters for “${answer.trim()}”`, tokens, effects, peak, token)];
  if (attention) parts.push(tokenStrip(`Where it looks, from the outlined token: ${looks_at}`, tokens, attention, 1, token));
  if (promotes.length) {
    const promoted = promotes.map((one) => html("bdi", { class: "promoted" }, one));
    parts.push(html("p", { class: "tokens" }, html("span", { class: "small" }, `What it promotes at the last token, by up to ${promotes_by.toFixed(1)}`), ...promoted));
  }
  return html("div", { class: "explained-row" }, ...parts);
}

function whyNotExplained(data, node) {
  const [name, count] = [data.nodes[node], Object.keys(data.explained).length];
  if (name === "input" || name === "logits") return `Only heads and MLPs are explained, and not the ${name}.`;
  return `${name} is not among the nodes that were explained (${count} of them). For it, run explain with --node ${name}.`;
}

// Nothing, on a page that explains no node.
function explanationOf(data, node, showsMoreRows) {
  if (!Object.keys(data.explained).length) return [];
  const explained = data.explained[data.nodes[node]];
  if (!explained) return [html("p", { class: "small unexplained" }, whyNotExplained(data, node))];
  const [first, ...others] = explained.rows.map(explainedRow);
  const more = html("details", showsMoreRows ? { open: "" } : {}, html("summary", {}, "More rows"), ...others);
  const facts = explained.facts.map((fact) => html("p", {}, fact));
  return [html("div", { class: "explained" }, ...facts, first, ...(others.length ? [more] : []))];
}
