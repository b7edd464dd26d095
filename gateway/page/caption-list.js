// The rows of a meeting, ordered by start time, with a text filter.

import { CaptionRow } from "./caption-row.js";
import { createElement } from "./dom.js";

// An overlay keeps non-final rows beyond its row limit, unless the excess is larger than this.
const MAX_EXCESS_ROW_COUNT = 10;

function getRowKey({ track, utterance }) {
  return `${track}/${utterance}`;
}

/** Owns the list element, and indexes its rows by track and utterance. */
export class CaptionList {
  element = createElement("div", { className: "list" });
  #rowsByKey = new Map();
  #searchText = "";

  findRow(lineId) {
    return this.#rowsByKey.get(getRowKey(lineId));
  }

  insertRow(lineId) {
    const row = new CaptionRow(lineId);
    this.element.insertBefore(row.element, this.#findFirstElementAfter(row.utterance));
    this.#rowsByKey.set(getRowKey(row), row);
    return row;
  }

  /** Updates what depends on a row's content: turn headers and the search filter. */
  refreshRow(row) {
    row.updateContinuation();
    row.element.nextSibling?.row.updateContinuation();
    if (this.#searchText) {
      this.#filterRow(row);
    }
  }

  clear() {
    this.#rowsByKey.clear();
    this.element.replaceChildren();
  }

  /** Removes the rows of the erasure's person, or all rows if it names none. */
  applyErasure(erasure) {
    for (const row of this.#rowsByKey.values()) {
      if (!erasure.person || erasure.person === row.person) {
        this.#removeRow(row);
      }
    }
  }

  /** Removes the final rows that precede the last `rowCount`. */
  trimRows(rowCount) {
    const excessElements = [...this.element.children].slice(0, -rowCount);
    for (const { row } of excessElements) {
      if (row.original.isFinal || excessElements.length > MAX_EXCESS_ROW_COUNT) {
        this.#removeRow(row);
      }
    }
  }

  /** Hides the rows that do not contain `text`, and returns the number of matching rows. */
  filterRows(text) {
    this.#searchText = text.trim().toLowerCase();
    this.element.classList.toggle("searching", Boolean(this.#searchText));
    const rows = [...this.#rowsByKey.values()];
    for (const row of rows) {
      this.#filterRow(row);
    }
    return rows.filter((row) => !row.element.hidden).length;
  }

  #filterRow(row) {
    row.element.hidden = !row.searchableText.toLowerCase().includes(this.#searchText);
  }

  #removeRow(row) {
    row.element.remove();
    this.#rowsByKey.delete(getRowKey(row));
  }

  /** Binary search for the first row that starts after `startMs`. Returns null if there is none. */
  #findFirstElementAfter(startMs) {
    const rowElements = this.element.children;
    let low = 0;
    let high = rowElements.length;
    while (low < high) {
      const middle = Math.floor((low + high) / 2);
      if (rowElements[middle].row.utterance > startMs) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return rowElements.item(low);
  }
}
