// The status line above the captions.

import { ConnectionState } from "./api.js";
import { createElement } from "./dom.js";
import { getMessage } from "./i18n.js";

const TRANSIENT_NOTICE_DURATION_MS = 8000;

/** Shows the set of active notices. Each is identified by its message key. */
export class NoticeBar {
  element = createElement("p", { className: "notice", role: "status", part: "notice" });
  #messageKeys = new Set();

  get isEmpty() {
    return this.#messageKeys.size === 0;
  }

  /** Clears all notices: on each connection, the gateway resends the active ones. */
  showConnectionState(state) {
    this.#messageKeys.clear();
    if (state !== ConnectionState.CONNECTED) {
      this.#messageKeys.add(state);
    }
    this.render();
  }

  /** Adds or removes the notice for a status event. Other kinds of status are ignored. */
  showStatus(status, { isTranslationShown }) {
    switch (status.kind) {
      case "degraded":
        if (isTranslationShown) {
          this.#addNotice("degraded");
        }
        break;
      case "recovered":
        this.#removeNotice("degraded");
        break;
      case "error":
        if (status.language) {
          this.#addNotice("untranslated");
        }
        break;
      case "ended":
        this.#addNotice("ended");
        break;
      case "gap":
        this.#addTransientNotice("gap");
        break;
      case "refused":
        if (status.track && status.retry_after_ms) {
          this.#addTransientNotice("refused");
        }
        break;
    }
  }

  render() {
    this.element.textContent = [...this.#messageKeys].map((key) => getMessage(key)).join(" ");
  }

  #addNotice(messageKey) {
    this.#messageKeys.add(messageKey);
    this.render();
  }

  #addTransientNotice(messageKey) {
    this.#addNotice(messageKey);
    setTimeout(() => this.#removeNotice(messageKey), TRANSIENT_NOTICE_DURATION_MS);
  }

  #removeNotice(messageKey) {
    this.#messageKeys.delete(messageKey);
    this.render();
  }
}
