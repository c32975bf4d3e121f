// Filters a list of replies by ability and by fault, and shows only its first few until more are asked for.
for (const list of document.querySelectorAll(".replies")) {
  const [kind, fault] = list.querySelectorAll("select");
  const more = list.querySelector(".more");
  const exchanges = [...list.querySelectorAll(".exchange")];
  const show = (most) => {
    const chosen = exchanges.filter(
      ({ dataset }) =>
        (!kind.value || dataset.kind === kind.value) && (!fault.value || dataset.faults.split(" ").includes(fault.value)),
    );
    const shown = new Set(chosen.slice(0, most));
    for (const exchange of exchanges) exchange.hidden = !shown.has(exchange);
    list.querySelector("output").textContent = `${chosen.length} of ${exchanges.length} replies`;
    more.hidden = shown.size === chosen.length;
    more.textContent = `Show the other ${chosen.length - shown.size}`;
  };
  const showFirst = () => show(Number(list.dataset.shown));
  list.querySelector(".filters").addEventListener("change", showFirst);
  more.addEventListener("click", () => show(Infinity));
  showFirst();
}
