// A table that is wider than the page says so, and fades out at the side where it has more.
function markScrolling(frame) {
  const hint = html("p", { class: "small scroll-hint", hidden: "" }, "Scroll sideways for more \u2192");
  frame.before(hint);

  function update() {
    const spare = frame.scrollWidth - frame.clientWidth;
    hint.hidden = spare <= 1;
    frame.classList.toggle("more-left", frame.scrollLeft > 1);
    frame.classList.toggle("more-right", frame.scrollLeft < spare - 1);
  }

  frame.addEventListener("scroll", update);
  window.addEventListener("resize", update);
  update();
}

document.querySelectorAll(".scroll").forEach(markScrolling);
