// One utterance on the screen: its speaker, its original line and its translation.

import { CaptionLine } from "./caption-line.js";
import { createElement } from "./dom.js";
import { formatTime } from "./time-format.js";

const MAX_TURN_GAP_MS = 30_000;
const HASH_SEED = 7;
const HASH_MULTIPLIER = 31;
const HASH_MODULUS = 997;
// Multiples of the golden angle are spread evenly over the hue circle.
const GOLDEN_ANGLE_DEGREES = 137;
const FULL_CIRCLE_DEGREES = 360;

/** Returns a hue in degrees, from a polynomial hash of `speakerName`. */
function computeSpeakerHue(speakerName) {
  let hash = HASH_SEED;
  for (const character of speakerName) {
    hash = (hash * HASH_MULTIPLIER + character.codePointAt(0)) % HASH_MODULUS;
  }
  return (hash * GOLDEN_ANGLE_DEGREES) % FULL_CIRCLE_DEGREES;
}

/** An `article` element, which refers back to this object through its `row` property. */
export class CaptionRow {
  original = new CaptionLine("original");
  translation = new CaptionLine("translation");
  person = null;
  #speakerElement = createElement("b", { part: "speaker" });
  /** A name from diarization takes precedence over the track's speaker name. */
  #hasDiarizedSpeaker = false;

  constructor({ track, utterance }) {
    this.track = track;
    this.utterance = utterance;
    const time = createElement("time", {}, formatTime(utterance));
    const header = createElement("header", {}, this.#speakerElement, time);
    const properties = { tabIndex: -1, part: "line", row: this };
    this.element = createElement(
      "article",
      properties,
      header,
      this.original.element,
      this.translation.element,
    );
  }

  get speakerName() {
    return this.#speakerElement.textContent;
  }

  get searchableText() {
    return `${this.speakerName}\n${this.original.text}\n${this.translation.text}`;
  }

  /** Applies an update, correction or refinement. Returns the line that it made final, or null. */
  applyEvent(event) {
    let finalizedLine = null;
    switch (event.type) {
      case "update":
        finalizedLine = this.#applyUpdate(event);
        break;
      case "correction":
        this.#applyCorrection(event);
        break;
      case "refinement":
        this.#applyRefinement(event);
        break;
    }
    this.element.classList.toggle("empty", !this.original.text && !this.translation.text);
    this.element.classList.toggle("translated", Boolean(this.translation.text));
    return finalizedLine;
  }

  /** Hides the header if this row continues the turn of the previous row's speaker. */
  updateContinuation() {
    const previousRow = this.element.previousSibling?.row;
    const continuesTurn =
      previousRow?.speakerName === this.speakerName &&
      !previousRow.element.classList.contains("empty") &&
      this.utterance - previousRow.utterance < MAX_TURN_GAP_MS;
    this.element.classList.toggle("continued", continuesTurn);
  }

  /** Returns the elements of a source word and of the translated words aligned with it. */
  findAlignedWordElements(wordElement) {
    const sourceElements = [...this.original.element.children];
    const targetElements = [...this.translation.element.children];
    const links = this.translation.words.map((word) => word.link);
    const sourceIndex = sourceElements.includes(wordElement)
      ? sourceElements.indexOf(wordElement)
      : links[targetElements.indexOf(wordElement)];
    if (sourceIndex === undefined) {
      return [];
    }
    const alignedElements = targetElements.filter((_, index) => links[index] === sourceIndex);
    return [sourceElements[sourceIndex], ...alignedElements].filter(Boolean);
  }

  #applyUpdate(update) {
    this.person = update.person;
    if (!this.#hasDiarizedSpeaker) {
      this.#setSpeakerName(update.speaker ?? update.track);
    }
    const line = update.source_language ? this.translation : this.original;
    const wasMerged = line.mergeUpdate(update);
    return wasMerged && line.isFinal ? line : null;
  }

  #applyCorrection(correction) {
    const line = correction.language ? this.translation : this.original;
    line.applyCorrection(correction);
  }

  #applyRefinement(refinement) {
    if (refinement.speaker) {
      this.#hasDiarizedSpeaker = true;
      this.#setSpeakerName(refinement.speaker);
    }
  }

  #setSpeakerName(name) {
    if (this.speakerName !== name) {
      this.#speakerElement.textContent = name;
      this.element.style.setProperty("--hue", computeSpeakerHue(name));
    }
  }
}
