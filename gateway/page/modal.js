// The modal dialog that shows reports, minutes, invitations and forms.

import { createElement, createMutedText, getElement } from "./dom.js";
import { getMessage } from "./i18n.js";

/** Opens the dialog at once, and fills it when `content`, an element or a promise, resolves. */
export async function showModal(titleKey, content) {
  const dialog = getElement("modal");
  const body = getElement("modal-body");
  getElement("menu").close();
  getElement("modal-title").textContent = getMessage(titleKey);
  body.replaceChildren(createMutedText(getMessage("loading")));
  dialog.dataset.view = titleKey;
  dialog.showModal();
  try {
    body.replaceChildren(await content);
    dialog.querySelector("textarea")?.focus();
  } catch (error) {
    body.replaceChildren(createElement("p", { role: "alert" }, error.message));
  }
}

export function closeModal() {
  getElement("modal").close();
}
