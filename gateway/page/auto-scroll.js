// Keeps a scroll container at its end while its content grows, until the user scrolls up.

import { createElement } from "./dom.js";

const END_TOLERANCE_PX = 80;
// Scroll positions are fractional, and can decrease by a rounding error.
const ROUNDING_TOLERANCE_PX = 1;

/** Controls the scrolling of `container`, and the button that resumes it. */
export class AutoScroller {
  resumeButton = createElement("button", {
    className: "latest",
    hidden: true,
    onclick: () => this.resume(),
  });
  #container;
  #isEnabled = true;
  #previousScrollTop = 0;

  constructor(container, content) {
    this.#container = container;
    container.onscroll = () => this.#handleScroll();
    const resizeObserver = new ResizeObserver(() => {
      if (this.#isEnabled) {
        this.resume();
      }
    });
    resizeObserver.observe(content);
    resizeObserver.observe(container);
  }

  resume() {
    this.#setEnabled(true);
    this.#container.scrollTop = this.#container.scrollHeight;
  }

  pause() {
    this.#setEnabled(false);
  }

  #handleScroll() {
    const { scrollHeight, scrollTop, clientHeight } = this.#container;
    const isAtEnd = scrollHeight - scrollTop - clientHeight < END_TOLERANCE_PX;
    const hasScrolledUp = scrollTop < this.#previousScrollTop - ROUNDING_TOLERANCE_PX;
    if (isAtEnd || hasScrolledUp) {
      this.#setEnabled(isAtEnd);
    }
    this.#previousScrollTop = scrollTop;
  }

  #setEnabled(isEnabled) {
    this.#isEnabled = isEnabled;
    this.resumeButton.hidden = isEnabled;
  }
}
