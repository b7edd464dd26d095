// The minutes: every participant reads them, and a host generates and edits them.

import { createElement, createMutedText, downloadBlob } from "./dom.js";
import { getMessage } from "./i18n.js";
import { formatTimeWithSeconds } from "./time-format.js";
import { withErrorToast } from "./toast.js";

const SECTIONS = ["topics", "decisions", "actions", "risks"];
const MAX_TEXT_LENGTH = 1000;
const MAX_OWNER_LENGTH = 200;

function createButton(label, handler, className = "") {
  return createElement(
    "button",
    { type: "button", className, onclick: withErrorToast(handler) },
    label,
  );
}

/** Returns each section with its heading, and the result of `createBody` for its items. */
function createSections(items, createBody) {
  return SECTIONS.map((section) => {
    const heading = createElement("h3", {}, getMessage(section));
    const sectionItems = items.filter((item) => item.section === section);
    return createElement("section", {}, heading, createBody(sectionItems, section));
  });
}

/** Returns an input that writes its value to `item[field]`. */
function createBoundInput(item, field, label, maxLength) {
  const input = createElement("input", {
    className: field,
    value: item[field] ?? "",
    ariaLabel: label,
    placeholder: label,
    maxLength,
  });
  input.oninput = () => {
    item[field] = input.value;
  };
  return input;
}

function createItemEditor(item) {
  const inputs = [createBoundInput(item, "text", getMessage(item.section), MAX_TEXT_LENGTH)];
  if (item.section === "actions") {
    inputs.push(createBoundInput(item, "owner", getMessage("owner"), MAX_OWNER_LENGTH));
  }
  return createElement("div", { className: "row" }, inputs);
}

/** Renders a meeting's minutes into `element`, for reading or for editing. */
class MinutesView {
  element = createElement("div", { className: "stack" });
  #api;
  #minutes;
  #isEditable;
  #onCitationClick;

  constructor(api, minutes, { isEditable, onCitationClick }) {
    this.#api = api;
    this.#minutes = minutes;
    this.#isEditable = isEditable;
    this.#onCitationClick = onCitationClick;
    this.#renderMinutes();
  }

  #renderMinutes() {
    if (!this.#minutes) {
      this.#renderEmptyState();
      return;
    }
    const buttons = [createButton("Markdown", () => this.#downloadMarkdown())];
    if (this.#isEditable) {
      buttons.push(createButton(getMessage("edit"), () => this.#renderEditor()));
      buttons.push(createButton(getMessage("regenerateMinutes"), () => this.#generateMinutes()));
    }
    const sections = createSections(this.#minutes.items, (items) => this.#createItemList(items));
    this.element.replaceChildren(...sections, createElement("div", { className: "row" }, buttons));
  }

  #renderEmptyState() {
    const actions = createElement("div");
    if (this.#isEditable) {
      actions.append(
        createButton(getMessage("generateMinutes"), () => this.#generateMinutes(), "primary"),
      );
    }
    this.element.replaceChildren(createMutedText(getMessage("noMinutes")), actions);
  }

  #createItemList(items) {
    if (items.length === 0) {
      return createMutedText(getMessage("none"));
    }
    const listItems = items.map((item) => {
      const owner = item.owner ? createElement("b", {}, `${item.owner}: `) : null;
      const citations = item.lines.map((lineId) => this.#createCitationButton(lineId));
      return createElement("li", {}, owner, item.text, " ", citations);
    });
    return createElement("ul", { lang: this.#minutes.language }, listItems);
  }

  #createCitationButton(lineId) {
    const properties = {
      className: "cite",
      title: getMessage("goToLine"),
      onclick: () => this.#onCitationClick(lineId),
    };
    return createElement("button", properties, formatTimeWithSeconds(lineId.utterance));
  }

  #renderEditor() {
    const draftItems = structuredClone(this.#minutes.items);

    function createSectionEditor(sectionItems, section) {
      function addItem() {
        const item = { section, text: "", lines: [] };
        draftItems.push(item);
        addButton.before(createItemEditor(item));
      }

      const addButton = createButton(getMessage("add"), addItem, "plain");
      return createElement(
        "div",
        { className: "stack tight" },
        sectionItems.map(createItemEditor),
        addButton,
      );
    }

    const actions = createElement(
      "div",
      { className: "row" },
      createButton(getMessage("save"), () => this.#saveItems(draftItems), "primary"),
      createElement("small", {}, getMessage("clearToDelete")),
    );
    this.element.replaceChildren(...createSections(draftItems, createSectionEditor), actions);
  }

  async #saveItems(draftItems) {
    const items = draftItems.filter((item) => item.text.trim());
    this.#minutes = await this.#api.requestJson("PUT", "minutes", { body: { items } });
    this.#renderMinutes();
  }

  async #generateMinutes() {
    if (this.#minutes?.model === "edited" && !confirm(getMessage("confirmRegenerate"))) {
      return;
    }
    const progress = createMutedText(getMessage("loading"));
    progress.role = "status";
    this.element.replaceChildren(progress);
    try {
      this.#minutes = await this.#api.requestJson("POST", "minutes");
    } finally {
      this.#renderMinutes();
    }
  }

  async #downloadMarkdown() {
    downloadBlob(await this.#api.getBlob("minutes", { format: "md" }), "minutes.md");
  }
}

/** `options` has `isEditable`, and `onCitationClick`, which receives a cited line's id. */
export async function loadMinutesView(api, options) {
  const minutes = await api.getOptionalJson("minutes");
  return new MinutesView(api, minutes, options).element;
}
