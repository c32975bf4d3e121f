// What a search finds. Its result is a set of edges, the node that it names if any, and a reason where it finds nothing.
const NODE_NAME = /^(a\d+(\.h\d+)?|m\d+(\.h\d+)?|input|logits)$/;

// Reads what the page and the commands print, "a0.h1 → a2.h1<k>  +4.00 ±0.03", as names in the data.
// So too what people write: "L9H6", "a9h6" or "9.6", and "mlp5".
function spelling(query) {
  return query
    .replace(/\s*([+\u2212\u00b1]|\s-)\d.*$/, "")
    .replace(/\s*(\u2192|->)\s*/g, "->")
    .replace(/\s+</, "<")
    .replace(/(^|->)[al]?(\d+)(?:[. ]?h|\.)(\d+)(?=$|->|<)/g, "$1a$2.h$3")
    .replace(/(^|->)mlp[. ]?(?=\d)/g, "$1m");
}

// A node's whole name finds that node alone: a1.h1 is not a1.h10. Anything else is a part of a name or label.
function search(data, view, edges, typed) {
  const label = typed.trim().toLowerCase();
  const query = spelling(label);
  const node = data.nodes.indexOf(query);
  if (node >= 0) {
    const hits = edgesAt(edges, node);
    return { hits, node, reason: hits.length ? "" : whyNoEdges(view, query) };
  }
  const named = data.groups.filter((group) => group.name.toLowerCase() === label);
  const groups = named.length ? named : data.groups.filter((group) => group.name.toLowerCase().includes(label));
  const members = new Set(groups.flatMap((group) => group.nodes));
  const receiver = data.nodes.indexOf(query.split("->")[1]);
  const isNamed = (edge) => edge.name.includes(query) && (receiver < 0 || edge.target === receiver);
  const hits = edges.filter((edge) => members.has(edge.sender) || members.has(edge.target) || isNamed(edge));
  return { hits, node: null, reason: hits.length ? "" : whyNoMatch(data, view, query) };
}

function edgesAt(edges, node) {
  return edges.filter((edge) => edge.sender === node || edge.target === node);
}

function whyNoEdges(view, name) {
  if (view.scores.length === view.kept) return `${name} has no edge in this circuit.`;
  return `${name} is outside what this page holds: it has no edge among ${held(view)}.`;
}

function whyNoMatch(data, view, query) {
  const unknown = query.split(/->|<.*/).find((name) => NODE_NAME.test(name) && !data.nodes.some((node) => node.startsWith(name)));
  if (unknown) return `This model has no ${unknown}. It has ${data.layers.at(-1)} layers of ${data.heads} heads, counted from 0.`;
  if (view.scores.length === view.kept) return "No edge of this circuit matches.";
  return `No edge matches among ${held(view)}, which is all that this page holds.`;
}

function held(view) {
  return `the ${whole(view.scores.length)} strongest of the ${whole(view.kept)} kept edges`;
}
