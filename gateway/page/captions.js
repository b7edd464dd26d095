// <surtitle-captions>: a meeting's live subtitles. docs/page.md describes its public interface.

import { ApiClient, ConnectionState } from "./api.js";
import { AutoScroller } from "./auto-scroll.js";
import { CaptionList } from "./caption-list.js";
import { createElement } from "./dom.js";
import { getMessage } from "./i18n.js";
import { NoticeBar } from "./notice-bar.js";

// The original is shown if its translation takes longer than this.
const TRANSLATION_TIMEOUT_MS = 2500;
// The gateway replays recent lines on connection, and they arrive within this time.
const REPLAY_DURATION_MS = 500;
const OVERLAY_ROW_COUNT = 2;
const OVERLAY_IDLE_TIMEOUT_MS = 7000;
const HISTORY_BATCH_SIZE = 200;
const MAX_ANNOUNCEMENT_COUNT = 10;

/** Subscribes to the meeting that its attributes name, and renders the events in a shadow root. */
class CaptionsElement extends HTMLElement {
  static observedAttributes = ["server", "meeting", "token", "language"];

  #list = new CaptionList();
  #noticeBar = new NoticeBar();
  #log = createElement(
    "div",
    { className: "log", role: "log", ariaLive: "off", tabIndex: 0 },
    this.#list.element,
  );
  #scroller = new AutoScroller(this.#log, this.#list.element);
  #liveRegion = createElement("div", { className: "visually-hidden", ariaLive: "polite" });
  #editButton = createElement("button", { className: "edit", tabIndex: -1 }, "✎");
  #activeElement = null;
  #highlightedElements = [];
  /** Counts attribute changes, so that asynchronous work for earlier attributes is discarded. */
  #generation = 0;
  #connectedAtMs = 0;
  #unsubscribe = null;
  #idleTimer = null;

  constructor() {
    super();
    const stylesheet = createElement("link", {
      rel: "stylesheet",
      href: new URL("captions.css", import.meta.url),
    });
    const shadowRoot = this.attachShadow({ mode: "open" });
    shadowRoot.append(
      stylesheet,
      this.#noticeBar.element,
      this.#log,
      this.#scroller.resumeButton,
      this.#liveRegion,
    );
    this.#editButton.onclick = () =>
      this.#requestCorrection(this.#editButton.closest("article").row);
    this.#log.onkeydown = (event) => this.#handleKeyDown(event);
    this.#log.onpointerover = ({ target }) => this.#setActiveElement(target);
    this.#log.onpointerleave = () => this.#setActiveElement(this.#log);
    this.#log.addEventListener("focusin", ({ target }) => this.#setActiveElement(target));
  }

  connectedCallback() {
    this.#scheduleSubscription();
  }

  disconnectedCallback() {
    this.#unsubscribe?.();
  }

  attributeChangedCallback() {
    this.#scheduleSubscription();
  }

  /** Renders the element's own labels in the document's language. */
  relabel() {
    this.#log.ariaLabel = getMessage("captions");
    this.#list.element.dataset.empty = getMessage("noCaptions");
    this.#scroller.resumeButton.textContent = getMessage("latest");
    this.#editButton.title = getMessage("correct");
    this.#editButton.ariaLabel = getMessage("correct");
    this.#noticeBar.render();
  }

  /** Shows only the lines that contain `text`, and returns their number. */
  search(text) {
    const matchCount = this.#list.filterRows(text);
    this.#scroller.resume();
    return matchCount;
  }

  /** Scrolls to the line with `lineId`'s `track` and `utterance`, and focuses it. */
  reveal(lineId) {
    const row = this.#list.findRow(lineId);
    if (!row) {
      return;
    }
    this.search("");
    this.#scroller.pause();
    row.element.scrollIntoView({ block: "center" });
    row.element.focus({ preventScroll: true });
  }

  /** The translation to show, or null for the originals. */
  get #language() {
    return this.getAttribute("language") || null;
  }

  /** Subscribes once, after all the attribute changes of the current task. */
  #scheduleSubscription() {
    this.#generation += 1;
    const generation = this.#generation;
    queueMicrotask(() => {
      if (generation === this.#generation && this.isConnected) {
        this.#subscribe();
      }
    });
  }

  #subscribe() {
    this.#unsubscribe?.();
    this.#list.clear();
    this.#scroller.resume();
    this.relabel();
    const meeting = this.getAttribute("meeting");
    if (!meeting) {
      return;
    }
    const server = this.getAttribute("server");
    // The trailing slash makes relative paths resolve below the server's path.
    const serverUrl = server ? server.replace(/\/?$/, "/") : undefined;
    const api = new ApiClient(this.getAttribute("token"), meeting, serverUrl);
    const query = { language: this.#language ?? "originals" };
    this.#unsubscribe = api.subscribe("subtitles", query, {
      onEvent: (event) => {
        const isLive = performance.now() - this.#connectedAtMs > REPLAY_DURATION_MS;
        this.#handleEvent(event, { isLive });
      },
      onStateChange: (state) => this.#handleConnectionState(state, api, query),
    });
  }

  #handleConnectionState(state, api, query) {
    this.#noticeBar.showConnectionState(state);
    this.dispatchEvent(new CustomEvent("connection", { detail: state }));
    if (state !== ConnectionState.CONNECTED) {
      return;
    }
    this.#connectedAtMs = performance.now();
    if (!this.hasAttribute("overlay")) {
      this.#loadHistory(api, query);
    }
  }

  /** Adds earlier lines, newest first, and yields to the event loop after each batch. */
  async #loadHistory(api, query) {
    const generation = this.#generation;
    const history = await api.requestJson("GET", "history", { query }).catch(() => []);
    const updates = history.filter((event) => event.type === "update").reverse();
    const amendments = history.filter((event) => event.type !== "update");
    const events = [...updates, ...amendments];
    for (let batchStart = 0; batchStart < events.length; batchStart += HISTORY_BATCH_SIZE) {
      if (generation !== this.#generation) {
        return;
      }
      const batch = events.slice(batchStart, batchStart + HISTORY_BATCH_SIZE);
      for (const event of batch) {
        this.#handleEvent(event, { isLive: false });
      }
      await new Promise((resolve) => setTimeout(resolve));
    }
  }

  #handleEvent(event, { isLive }) {
    switch (event.type) {
      case "status":
        this.#handleStatus(event);
        break;
      case "erasure":
        this.#list.applyErasure(event);
        break;
      case "update":
      case "correction":
      case "refinement":
        this.#handleLineEvent(event, { isLive });
        break;
    }
  }

  #handleStatus(status) {
    this.dispatchEvent(new CustomEvent("status", { detail: status }));
    // An overlay's audience cannot act on a notice, and it would cover the video.
    if (!this.hasAttribute("overlay")) {
      this.#noticeBar.showStatus(status, { isTranslationShown: this.#language !== null });
    }
  }

  #handleLineEvent(event, { isLive }) {
    const row = this.#list.findRow(event) ?? this.#addRow(event, { isLive });
    const isActiveRow = row.element.contains(this.#activeElement);
    const finalizedLine = row.applyEvent(event);
    if (isActiveRow) {
      this.#setActiveElement(this.#activeElement); // The event may have changed the word alignment.
    }
    const isInShownLanguage = !this.#language || event.language === this.#language;
    if (event.type === "update" && isInShownLanguage) {
      row.element.classList.remove("awaiting-translation");
    }
    if (finalizedLine?.text && isLive && isInShownLanguage) {
      this.#announceLine(`${row.speakerName}: ${finalizedLine.text}`, event.language);
    }
    this.#list.refreshRow(row);
    if (this.hasAttribute("overlay")) {
      this.#list.trimRows(OVERLAY_ROW_COUNT);
      this.#restartIdleTimer();
    }
  }

  /** Inserts the row of `event`. A live row waits for its translation, up to a timeout. */
  #addRow(event, { isLive }) {
    const row = this.#list.insertRow(event);
    if (isLive && this.#language && this.#noticeBar.isEmpty) {
      row.element.classList.add("awaiting-translation");
      setTimeout(
        () => row.element.classList.remove("awaiting-translation"),
        TRANSLATION_TIMEOUT_MS,
      );
    }
    return row;
  }

  /** Appends `text` to the ARIA live region, which screen readers announce. */
  #announceLine(text, language) {
    this.#liveRegion.append(createElement("p", { lang: language }, text));
    if (this.#liveRegion.children.length > MAX_ANNOUNCEMENT_COUNT) {
      this.#liveRegion.firstChild.remove();
    }
  }

  #restartIdleTimer() {
    this.#log.classList.remove("idle");
    clearTimeout(this.#idleTimer);
    this.#idleTimer = setTimeout(() => this.#log.classList.add("idle"), OVERLAY_IDLE_TIMEOUT_MS);
  }

  /** Highlights the words aligned with a hovered or focused element, and shows the edit button. */
  #setActiveElement(element) {
    this.#activeElement = element;
    this.#setHighlightedElements([]);
    const row = element.closest("article")?.row;
    if (!row) {
      return;
    }
    if (this.hasAttribute("bilingual")) {
      if (element.localName === "span") {
        this.#setHighlightedElements(row.findAlignedWordElements(element));
      }
      row.original.createWordElements();
      row.translation.createWordElements();
    }
    if (this.#isEditable(row) && this.#editButton.parentNode !== row.element) {
      row.element.append(this.#editButton);
    }
  }

  #setHighlightedElements(elements) {
    for (const element of this.#highlightedElements) {
      element.classList.remove("highlighted");
    }
    this.#highlightedElements = elements;
    for (const element of elements) {
      element.classList.add("highlighted");
    }
  }

  #handleKeyDown(event) {
    const rowElement = event.target.closest("article");
    if (event.key === "Enter" && rowElement) {
      this.#requestCorrection(rowElement.row);
    } else if (event.key === "ArrowUp") {
      this.#focusVisibleSibling(rowElement, "previousSibling");
    } else if (event.key === "ArrowDown") {
      this.#focusVisibleSibling(rowElement, "nextSibling");
    } else {
      return;
    }
    event.preventDefault();
  }

  /** Starts at the last row if `rowElement` is null. */
  #focusVisibleSibling(rowElement, siblingProperty) {
    let candidate = rowElement ? rowElement[siblingProperty] : this.#list.element.lastChild;
    while (candidate && !candidate.checkVisibility()) {
      candidate = candidate[siblingProperty];
    }
    candidate?.focus();
  }

  #isEditable(row) {
    return this.hasAttribute("editable") && row.original.isFinal;
  }

  #requestCorrection(row) {
    if (!this.#isEditable(row)) {
      return;
    }
    const { track, utterance, original, translation } = row;
    const lines = [{ text: original.text, lang: original.element.lang }];
    if (translation.isFinal) {
      lines.push({
        text: translation.text,
        lang: translation.element.lang,
        language: this.#language,
      });
    }
    this.dispatchEvent(new CustomEvent("correct", { detail: { track, utterance, lines } }));
  }
}

customElements.define("surtitle-captions", CaptionsElement);
