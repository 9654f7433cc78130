// Helpers for the document. Text is only set as a property or a text node, never as markup.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

export const clamp = (value, minimum, maximum) => Math.min(maximum, Math.max(minimum, value));
