// Stacks the images of the selected layer, and applies the layer's controls.
import { createCopyArrows, createRegionNumbers } from "annotations";
import { createElement, getElement } from "dom";

// For each layer, its images from bottom to top, as [key in `photo.images`, CSS class].
const IMAGE_STACKS = {
  photo: [["view"]],
  heat: [["view"], ["map", "heat"]],
  "error-level": [["error_level"]],
  noise: [["noise"]],
  "copy-move": [["view"], ["source", "source-fill"]],
  confidence: [["confidence"]],
  "side-by-side": [["view"]],
  swipe: [["view"], ["original", "swiped"], ["uncovered", "uncovered-fill swiped"]],
  difference: [["difference"], ["uncovered", "uncovered-fill"]],
  uncovered: [["view"], ["uncovered", "uncovered-fill"]],
};
const ORIGINAL_STACK = [["original"], ["uncovered", "uncovered-fill"]];
const OUTLINE_STACK = [
  ["source", "source-outline annotation"],
  ["outline", "outline annotation"],
  ["mask", "mask-outline annotation"],
];
const THRESHOLD_LEVELS = JSON.parse(getElement("threshold").dataset.levels);
const inputs = [...document.querySelectorAll("#layers input")];
const viewer = getElement("viewer");
let photo = null;

const getSelectedInput = () => inputs.find((input) => input.checked);

function createImages(stack) {
  const onerror = ({ target }) => {
    if (target.isConnected) getElement("missing-image").hidden = false;
  };
  return stack
    .filter(([key]) => photo.images[key])
    .map(([key, className = key]) =>
      createElement("img", { src: photo.images[key], alt: "", draggable: false, className, onerror }),
    );
}

function formatThreshold(index) {
  const threshold = ((index + 1) / (THRESHOLD_LEVELS.length + 1)).toFixed(2);
  const area = photo.levelAreas[index];
  return area ? `Above ${threshold}: ${area} of the photo` : `Coloured above ${threshold}`;
}

function formatLayerLabel() {
  const input = getSelectedInput();
  const swipeLabel = { 0: "Photo", 100: "Original" }[getElement("swipe").value];
  const labels = {
    heat: "Raw heat map, not the verdict",
    "side-by-side": "Photo",
    swipe: swipeLabel ?? "Original | Photo",
  };
  return labels[input.value] ?? input.parentNode.textContent;
}

function applyControls() {
  const index = getElement("threshold").valueAsNumber;
  // With the slope of 255, alpha is 0 below the threshold's level and 1 from it upwards.
  getElement("heat-threshold").setAttribute("intercept", 1 - THRESHOLD_LEVELS[index]);
  getElement("threshold-value").value = formatThreshold(index);
  getElement("layer-label").textContent = formatLayerLabel();
  viewer.style.setProperty("--opacity", `${getElement("opacity").value}%`);
  viewer.style.setProperty("--swipe", `${getElement("swipe").value}%`);
  viewer.classList.toggle("without-outlines", !getElement("outlines").checked);
}

function renderLayer() {
  const { value: layer, dataset } = getSelectedInput();
  const isSideBySide = layer === "side-by-side";
  const stage = getElement("stage");
  stage.replaceChildren(
    ...createImages([...IMAGE_STACKS[layer], ...OUTLINE_STACK]),
    ...createRegionNumbers(photo),
  );
  if (layer === "copy-move") stage.append(createCopyArrows(photo));
  if (layer === "swipe") stage.append(createElement("span", { className: "divider" }));
  getElement("original-stage").replaceChildren(...createImages(isSideBySide ? ORIGINAL_STACK : []));
  getElement("original-pane").hidden = !isSideBySide;
  getElement("missing-image").hidden = Boolean(photo.images.view);
  getElement("layer-help").textContent = dataset.help;
  for (const element of viewer.querySelectorAll("[data-layer]")) {
    element.hidden = element.dataset.layer !== layer;
  }
  applyControls();
}

// Keeps the selected layer if `newPhoto` has it.
export function showLayers(newPhoto) {
  photo = newPhoto;
  for (const input of inputs) input.parentNode.hidden = !photo.images[input.dataset.requires];
  if (getSelectedInput().parentNode.hidden) inputs[0].checked = true;
  renderLayer();
}

export function selectNextLayer() {
  const available = inputs.filter((input) => !input.parentNode.hidden);
  available[(available.indexOf(getSelectedInput()) + 1) % available.length]?.click();
}

export function flipToOriginal() {
  if (!photo.images.original) return;
  const swipeInput = inputs.find((input) => input.value === "swipe");
  const slider = getElement("swipe");
  slider.value = swipeInput.checked && slider.value === "100" ? 0 : 100;
  swipeInput.click();
  applyControls();
}

getElement("layers").addEventListener("change", renderLayer);
getElement("flip").addEventListener("click", flipToOriginal);
for (const id of ["opacity", "threshold", "swipe", "outlines"]) {
  getElement(id).addEventListener("input", applyControls);
}
