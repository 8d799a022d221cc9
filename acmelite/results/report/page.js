// Saves a chart, with its legend, when one of its buttons is pressed.
document.addEventListener("click", async ({ target }) => {
  if (target.tagName !== "BUTTON") return;
  const figure = target.closest("figure");
  const format = target.textContent.toLowerCase();
  const chart = figure.querySelector("svg").cloneNode(true);
  chart.setAttribute("height", chart.dataset.fullHeight);
  chart.setAttribute("viewBox", `0 0 ${chart.getAttribute("width")} ${chart.dataset.fullHeight}`);
  const text = new XMLSerializer().serializeToString(chart);
  let href = `data:image/svg+xml;charset=utf-8,${encodeURIComponent(text)}`;
  if (format === "png") {
    const image = Object.assign(new Image(), { src: href });
    await image.decode();
    const size = { width: 3 * image.width, height: 3 * image.height };
    const canvas = Object.assign(document.createElement("canvas"), size);
    canvas.getContext("2d").drawImage(image, 0, 0, size.width, size.height);
    href = canvas.toDataURL("image/png");
  }
  const download = `${figure.dataset.name}.${format}`;
  Object.assign(document.createElement("a"), { href, download }).click();
});

// While the pointer is on an arm's name, the curves of the others fade.
let highlighted;
document.addEventListener("pointerover", ({ target }) => {
  const pen = target.closest(".key")?.dataset.pen;
  if (pen === highlighted) return;
  highlighted = pen;
  for (const drawn of document.querySelectorAll("g[data-pen]")) {
    drawn.classList.toggle("faint", pen !== undefined && drawn.dataset.pen !== pen);
  }
});
