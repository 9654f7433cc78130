// The filtered list of files. Only the rows near the scroll position exist in the document.
import { createElement, getElement } from "dom";
import { photos } from "photos";

const ROW_HEIGHT_PX = 60;
const OVERSCAN_ROW_COUNT = 8;
const viewport = getElement("list-viewport");
const list = getElement("list");
let matches = photos;
let selectedPhoto = null;

const normalizeText = (text) => text.normalize("NFC").toLowerCase();

function createRow(photo, index) {
  const { thumbnail } = photo.images;
  const link = createElement(
    "a",
    { href: photo.url, title: photo.name, ariaCurrent: photo === selectedPhoto ? "true" : null },
    thumbnail ? createElement("img", { src: thumbnail, alt: "" }) : createElement("i"),
    createElement("span", { className: "name" }, createElement("bdi", {}, photo.name)),
    createElement("span", { className: `label ${photo.category}` }, photo.label),
  );
  const style = `top: ${index * ROW_HEIGHT_PX}px; height: ${ROW_HEIGHT_PX}px`;
  return createElement("li", { style, ariaPosInSet: index + 1, ariaSetSize: matches.length }, link);
}

function renderRows() {
  const hadFocus = list.contains(document.activeElement);
  list.style.height = `${matches.length * ROW_HEIGHT_PX}px`;
  const start = Math.max(0, Math.floor(viewport.scrollTop / ROW_HEIGHT_PX) - OVERSCAN_ROW_COUNT);
  const count = Math.ceil(viewport.clientHeight / ROW_HEIGHT_PX) + 2 * OVERSCAN_ROW_COUNT;
  const rows = matches.slice(start, start + count).map((photo, i) => createRow(photo, start + i));
  list.replaceChildren(...rows);
  if (hadFocus) list.querySelector("[aria-current]")?.focus({ preventScroll: true });
}

function applyFilters() {
  const query = normalizeText(getElement("search").value.trim());
  const categories = [...document.querySelectorAll("#filters :checked")].map(({ value }) => value);
  matches = photos.filter(
    ({ category, name }) => categories.includes(category) && normalizeText(name).includes(query),
  );
  getElement("match-count").value = `${matches.length} of ${photos.length} shown`;
  viewport.scrollTop = 0;
  renderRows();
}

// Returns the match `offset` rows from the selected one, or the first if that is not listed.
export function getAdjacentPhoto(offset) {
  const index = matches.indexOf(selectedPhoto);
  return matches[index < 0 ? 0 : index + offset];
}

export function highlightRow(photo) {
  selectedPhoto = photo;
  const top = matches.indexOf(photo) * ROW_HEIGHT_PX;
  if (top >= 0) {
    const minimumScrollTop = top + ROW_HEIGHT_PX - viewport.clientHeight;
    viewport.scrollTop = Math.min(top, Math.max(viewport.scrollTop, minimumScrollTop));
  }
  renderRows();
}

getElement("search").addEventListener("input", applyFilters);
getElement("filters").addEventListener("change", applyFilters);
viewport.addEventListener("scroll", renderRows);
window.addEventListener("resize", renderRows);
applyFilters();
