// Saves a chart when one of its buttons is pressed.
document.addEventListener("click", async ({ target }) => {
  if (target.tagName !== "BUTTON") return;
  const figure = target.closest("figure");
  const format = target.textContent.toLowerCase();
  const text = new XMLSerializer().serializeToString(figure.querySelector("svg"));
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
