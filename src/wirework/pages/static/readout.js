// Pointing at a figure shows the values at the nearest point. Places are shares of the figure's width and height.
function startReadout(root) {
  const panels = JSON.parse(root.dataset.panels);
  const readout = html("div", { class: "readout", role: "tooltip", hidden: "" });
  const marks = html("div", { class: "marks" });
  root.append(marks, readout);

  function hide() {
    readout.hidden = true;
    marks.replaceChildren();
  }

  function show({ clientX, clientY }) {
    const frame = root.getBoundingClientRect();
    const [x, y] = [(clientX - frame.left) / frame.width, (clientY - frame.top) / frame.height];
    const panel = panels.find(({ box: [left, top, right, bottom] }) => left <= x && x <= right && top <= y && y <= bottom);
    if (!panel) return hide();
    // Along a curve, the pointer's height matters little: it only tells apart points that are nearly level.
    const [across, up] = panel.horizontal ? [0.2, 1] : [1, 0.2];
    const distance = (point) => Math.hypot(across * (point.x - x) * frame.width, up * (point.y - y) * frame.height);
    const nearest = panel.points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
    const points = panel.points.filter((point) => point.at === nearest.at);

    marks.replaceChildren(...points.map((point) => placed(html("i", {}), 100 * point.x, 100 * point.y, "%")));
    const rows = points.map((point) => {
      const { name, colour } = panel.curves[point.curve];
      const swatch = html("i", {});
      swatch.style.background = colour;
      return html("tr", {}, html("td", {}, swatch, name), html("td", {}, point.value));
    });
    readout.replaceChildren(html("b", {}, `${panel.along} ${nearest.at}`), html("p", {}, panel.quantity), html("table", {}, ...rows));
    readout.hidden = false;
    // Beside the point, on the side that has more room, and within the figure.
    placed(readout, 0, 0, "px");
    const left = nearest.x * frame.width + (nearest.x < 0.5 ? 14 : -14 - readout.offsetWidth);
    const top = y * frame.height - readout.offsetHeight / 2;
    const within = (start, room) => Math.max(0, Math.min(start, room));
    placed(readout, within(left, frame.width - readout.offsetWidth), within(top, frame.height - readout.offsetHeight), "px");
  }

  root.addEventListener("pointermove", show);
  root.addEventListener("pointerdown", show);
  // A finger leaves as soon as it lifts, so its readout stays until the next touch.
  root.addEventListener("pointerleave", (event) => event.pointerType === "touch" || hide());
  document.addEventListener("pointerdown", (event) => root.contains(event.target) || hide());
}

function placed(element, left, top, unit) {
  Object.assign(element.style, { left: left + unit, top: top + unit });
  return element;
}

document.querySelectorAll(".figure").forEach(startReadout);
