// Routes the URL's fragment to a photo or to the summary, and binds the keys and buttons.
import { getElement } from "dom";
import { flipToOriginal, selectNextLayer, showLayers } from "layers";
import { getAdjacentPhoto, highlightRow } from "list";
import { findPhoto, photos } from "photos";
import { fitPhoto, zoomToBox } from "zoom";

let selectedPhoto = null;
let regionIndex = -1;

function updateOverlayLink({ article, name }) {
  const overlay = article.querySelector("img.overlay");
  const link = getElement("overlay-link");
  link.hidden = !overlay;
  link.href = overlay?.src ?? "";
  link.download = `${name.split("/").pop()}.overlay.jpg`;
}

function renderRoute() {
  selectedPhoto?.article.classList.remove("selected");
  selectedPhoto = location.hash ? findPhoto(location.hash) : photos[0];
  regionIndex = -1;
  selectedPhoto?.article.classList.add("selected");
  getElement("summary").classList.toggle("inactive", Boolean(selectedPhoto));
  getElement("viewer").hidden = !selectedPhoto || selectedPhoto.category === "unexamined";
  highlightRow(selectedPhoto);
  if (getElement("viewer").hidden) return;
  updateOverlayLink(selectedPhoto);
  showLayers(selectedPhoto);
  fitPhoto(selectedPhoto);
}

function selectAdjacentPhoto(offset) {
  const photo = getAdjacentPhoto(offset);
  if (!photo) return;
  location.replace(photo.url);
  // The hashchange event is asynchronous, and would lag behind a repeating key.
  renderRoute();
}

function zoomToRegion(index) {
  const { regions } = selectedPhoto;
  if (!regions.length) return;
  regionIndex = index % regions.length;
  zoomToBox(regions[regionIndex].box);
  getElement("panes").scrollIntoView({ block: "nearest" });
}

// Images beyond the first pages load lazily, and a browser does not wait long for them.
async function printReport() {
  const images = [...document.querySelectorAll("article.flagged img")].filter(
    (image) => !image.complete,
  );
  const waitForImage = (image) =>
    new Promise((resolve) => {
      Object.assign(image, { onload: resolve, onerror: resolve, loading: "eager" });
    });
  await Promise.all(images.map(waitForImage));
  window.print();
}

const NAVIGATION_KEYS = {
  ArrowDown: () => selectAdjacentPhoto(1),
  ArrowUp: () => selectAdjacentPhoto(-1),
  "/": () => getElement("search").focus(),
};
const VIEWER_KEYS = {
  l: selectNextLayer,
  o: () => getElement("outlines").click(),
  r: () => zoomToRegion(regionIndex + 1),
  f: flipToOriginal,
  "+": () => getElement("zoom-in").click(),
  "=": () => getElement("zoom-in").click(),
  "-": () => getElement("zoom-out").click(),
  0: () => fitPhoto(),
};

function handleKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  // The search field needs the characters, and a slider the arrow keys.
  if (target.type === (key.startsWith("Arrow") ? "range" : "search")) return;
  const viewerAction = getElement("viewer").hidden ? null : VIEWER_KEYS[key.toLowerCase()];
  const action = NAVIGATION_KEYS[key] ?? viewerAction;
  if (!action) return;
  event.preventDefault();
  action();
}

window.addEventListener("hashchange", () => {
  if (!selectedPhoto || findPhoto(location.hash) !== selectedPhoto) renderRoute();
});
document.addEventListener("keydown", handleKey);
document.querySelector("main").addEventListener("click", ({ target }) => {
  const button = target.closest("[data-region]");
  if (button) zoomToRegion(Number(button.dataset.region));
});
getElement("previous").addEventListener("click", () => selectAdjacentPhoto(-1));
getElement("next").addEventListener("click", () => selectAdjacentPhoto(1));
getElement("print").addEventListener("click", printReport);
renderRoute();
