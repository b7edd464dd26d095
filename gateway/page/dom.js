// DOM construction and file downloads.

const OBJECT_URL_LIFETIME_MS = 60_000;

/**
 * Creates an element. Strings become text nodes, so user text is never parsed as markup.
 * Arrays in `children` are flattened, and null children are skipped.
 */
export function createElement(tagName, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children.flat().filter((child) => child !== null));
  return element;
}

export function getElement(id) {
  return document.getElementById(id);
}

export function createMutedText(text) {
  return createElement("p", { className: "muted" }, text);
}

export function downloadBlob(blob, fileName) {
  const url = URL.createObjectURL(blob);
  createElement("a", { href: url, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(url), OBJECT_URL_LIFETIME_MS);
}
