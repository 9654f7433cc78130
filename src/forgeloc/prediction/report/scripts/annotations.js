// Region numbers and copy-move arrows, positioned in percent of the photo's size.
import { createElement } from "dom";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

function convertToPercent(photo, x, y) {
  return [`${(100 * x) / photo.width}%`, `${(100 * y) / photo.height}%`];
}

function getBoxCentre(photo, [left, top, width, height]) {
  return convertToPercent(photo, left + width / 2, top + height / 2);
}

export function createRegionNumbers(photo) {
  return photo.regions.map(({ box }, index) => {
    const [left, top] = convertToPercent(photo, box[0], box[1]);
    const style = `--left: ${left}; --top: ${top}`;
    return createElement("span", { className: "region-number annotation", style }, index + 1);
  });
}

export function createCopyArrows(photo) {
  const svg = document.createElementNS(SVG_NAMESPACE, "svg");
  for (const { box, source } of photo.regions.filter((region) => region.source)) {
    const [x1, y1] = getBoxCentre(photo, source);
    const [x2, y2] = getBoxCentre(photo, box);
    const line = svg.appendChild(document.createElementNS(SVG_NAMESPACE, "line"));
    for (const [name, value] of Object.entries({ x1, y1, x2, y2 })) line.setAttribute(name, value);
  }
  return svg;
}
