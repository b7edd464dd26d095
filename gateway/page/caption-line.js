// The text of one utterance in one language, and its paragraph element.

import { createElement } from "./dom.js";

/** Merges a line's updates and corrections, and renders them. */
export class CaptionLine {
  isFinal = false;
  #committedWords = [];
  #tentativeWords = [];
  #correction = null;
  /** A line from the history is one text node until it is hovered, which keeps the DOM small. */
  #hasWordElements = false;

  constructor(className) {
    this.element = createElement("p", { className, dir: "auto", part: className });
  }

  get words() {
    return [...this.#committedWords, ...this.#tentativeWords];
  }

  get text() {
    if (this.#correction) {
      return this.#correction.text;
    }
    return this.words
      .map((word) => word.text)
      .join("")
      .trim();
  }

  /** Applies the merge rule of docs/topics.md. Returns false if the update was ignored. */
  mergeUpdate(update) {
    const knownWordCount = this.#committedWords.length - update.index;
    const followsGap = knownWordCount < 0;
    const isStale = knownWordCount > update.committed.length && !update.final;
    if (this.isFinal || followsGap || isStale) {
      return false;
    }
    this.#committedWords.push(...update.committed.slice(knownWordCount));
    this.#tentativeWords = update.tentative;
    this.isFinal = update.final;
    this.element.lang = update.language;
    if (!update.final) {
      this.#hasWordElements = true;
    }
    this.#render();
    return true;
  }

  /** Replaces the text, unless a later correction has been applied. */
  applyCorrection(correction) {
    if (this.#correction && correction.at_ms < this.#correction.at_ms) {
      return;
    }
    this.#correction = correction;
    this.element.classList.add("corrected");
    this.#render();
  }

  /** Creates one element for each word, without the fade-in animation. */
  createWordElements() {
    if (this.#hasWordElements) {
      return;
    }
    this.#hasWordElements = true;
    this.element.classList.add("no-animation");
    this.element.replaceChildren();
    this.#render();
  }

  /** Reuses each word's element, so that only new words fade in and no earlier word moves. */
  #render() {
    const { element, words } = this;
    if (this.#correction || !this.#hasWordElements) {
      element.textContent = this.text;
      return;
    }
    for (const [index, word] of words.entries()) {
      const wordElement = element.children[index] ?? element.appendChild(createElement("span"));
      if (wordElement.textContent !== word.text) {
        wordElement.textContent = word.text;
      }
      wordElement.classList.toggle("tentative", index >= this.#committedWords.length);
    }
    while (element.children.length > words.length) {
      element.lastChild.remove();
    }
  }
}
