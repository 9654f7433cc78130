// Zoom and pan, shared by both panes.
import { clamp, getElement } from "dom";

const ZOOM_STEP = 1.5;
const WHEEL_PX_PER_DOUBLING = 300;
const WHEEL_LINE_HEIGHT_PX = 30;
// Screen pixels per pixel of the photo.
const MAX_SCALE = 16;
const MAX_REGION_SCALE = 6;
// A region is fitted with this many times its size, so that its surroundings are visible.
const REGION_CONTEXT_FACTOR = 2;
const panes = getElement("panes");
const pane = getElement("photo-pane");
let size = { width: 1, height: 1 };
// `zoom` is relative to the fitted size; `x` and `y` are the photo's pixel at the pane's centre.
let view = { zoom: 1, x: 0, y: 0 };
let dragPosition = null;

const getFitScale = () => Math.min(pane.clientWidth / size.width, pane.clientHeight / size.height);
const limitZoom = (zoom) => clamp(zoom, 1, Math.max(2, MAX_SCALE / getFitScale()));

function limitCentre(centre, length, visibleLength) {
  const margin = Math.min(length, visibleLength) / 2;
  return clamp(centre, margin, length - margin);
}

function setView({ zoom, x, y }) {
  if (!pane.clientWidth) return;
  zoom = limitZoom(zoom);
  const scale = getFitScale() * zoom;
  view = {
    zoom,
    x: limitCentre(x, size.width, pane.clientWidth / scale),
    y: limitCentre(y, size.height, pane.clientHeight / scale),
  };
  // Resized, not transformed, so that outlines and labels keep their size.
  for (const stage of panes.querySelectorAll(".stage")) {
    Object.assign(stage.style, {
      width: `${size.width * scale}px`,
      height: `${size.height * scale}px`,
      left: `${pane.clientWidth / 2 - view.x * scale}px`,
      top: `${pane.clientHeight / 2 - view.y * scale}px`,
    });
  }
  panes.classList.toggle("zoomed", zoom > 1);
  getElement("zoom-value").value = `${Math.round(100 * scale)}%`;
}

// Keeps the point fixed that is (`offsetX`, `offsetY`) screen pixels from the pane's centre.
function multiplyZoom(factor, offsetX = 0, offsetY = 0) {
  const zoom = limitZoom(view.zoom * factor);
  const shift = (1 / view.zoom - 1 / zoom) / getFitScale();
  setView({ zoom, x: view.x + offsetX * shift, y: view.y + offsetY * shift });
}

export function fitPhoto({ width, height } = size) {
  size = { width, height };
  setView({ zoom: 1, x: 0, y: 0 });
}

export function zoomToBox([left, top, width, height]) {
  const boxScale = Math.min(pane.clientWidth / width, pane.clientHeight / height);
  const scale = Math.min(MAX_REGION_SCALE, boxScale / REGION_CONTEXT_FACTOR);
  setView({ zoom: scale / getFitScale(), x: left + width / 2, y: top + height / 2 });
}

function handleWheel(event) {
  event.preventDefault();
  const box = event.currentTarget.getBoundingClientRect();
  const distance = event.deltaY * (event.deltaMode ? WHEEL_LINE_HEIGHT_PX : 1);
  multiplyZoom(
    2 ** (-distance / WHEEL_PX_PER_DOUBLING),
    event.clientX - box.left - box.width / 2,
    event.clientY - box.top - box.height / 2,
  );
}

function handlePointerDown(event) {
  if (!event.isPrimary || event.button) return;
  dragPosition = event;
  panes.setPointerCapture(event.pointerId);
}

function handlePointerMove(event) {
  if (!dragPosition || !event.isPrimary) return;
  const scale = getFitScale() * view.zoom;
  setView({
    zoom: view.zoom,
    x: view.x - (event.clientX - dragPosition.clientX) / scale,
    y: view.y - (event.clientY - dragPosition.clientY) / scale,
  });
  dragPosition = event;
}

for (const element of panes.children) {
  element.addEventListener("wheel", handleWheel, { passive: false });
}
panes.addEventListener("pointerdown", handlePointerDown);
panes.addEventListener("pointermove", handlePointerMove);
panes.addEventListener("lostpointercapture", () => (dragPosition = null));
getElement("zoom-in").addEventListener("click", () => multiplyZoom(ZOOM_STEP));
getElement("zoom-out").addEventListener("click", () => multiplyZoom(1 / ZOOM_STEP));
getElement("zoom-fit").addEventListener("click", () => fitPhoto());
new ResizeObserver(() => setView(view)).observe(pane);
