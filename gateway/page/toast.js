// Transient messages, and event handlers that report their errors through them.

import { createElement, getElement } from "./dom.js";

const TOAST_DURATION_MS = 7000;

export function showToast(message) {
  const toast = createElement("p", {}, message);
  const container = getElement("toasts");
  // A modal dialog covers everything outside it.
  const parent = document.querySelector("dialog[open]") ?? document.body;
  parent.append(container);
  container.replaceChildren(toast);
  setTimeout(() => toast.remove(), TOAST_DURATION_MS);
}

/** Wraps an event handler so that its errors are shown, and a form does not navigate. */
export function withErrorToast(handler) {
  return async (event) => {
    if (event?.type === "submit") {
      event.preventDefault();
    }
    try {
      await handler(event);
    } catch (error) {
      showToast(error.message);
    }
  };
}

export function setClickHandler(elementId, handler) {
  getElement(elementId).onclick = withErrorToast(handler);
}
