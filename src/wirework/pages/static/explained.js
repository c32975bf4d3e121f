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

function explainedRow({ tokens, answer, effects, token, attention, promotes, promotes_by }) {
  const peak = Math.max(...effects.map(Math.abs));
  const parts = [tokenStrip(`Where it matters for “${answer.trim()}”`, tokens, effects, peak, token)];
  if (attention) parts.push(tokenStrip("Where it attends, from the outlined token", tokens, attention, 1, token));
  if (promotes.length) {
    const promoted = promotes.map((one) => html("bdi", { class: "promoted" }, one));
    parts.push(html("p", { class: "tokens" }, html("span", { class: "small" }, `What it promotes at the last token, by up to ${promotes_by.toFixed(1)}`), ...promoted));
  }
  return html("div", { class: "explained-row" }, ...parts);
}

function explanationOf(explained) {
  if (!explained) return [];
  const [first, ...others] = explained.rows.map(explainedRow);
  const more = others.length ? [html("details", {}, html("summary", {}, "More rows"), ...others)] : [];
  return [html("div", { class: "explained" }, ...explained.facts.map((fact) => html("p", {}, fact)), first, ...more)];
}
