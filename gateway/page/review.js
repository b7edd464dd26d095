// Correction forms: for a line of the captions, and for the queue of low-confidence lines.

import { ApiClient } from "./api.js";
import { createElement, createMutedText } from "./dom.js";
import { getMessage } from "./i18n.js";
import { withErrorToast } from "./toast.js";

const MAX_CORRECTION_LENGTH = 4000;

function createTextArea(line) {
  return createElement("textarea", {
    value: line.proposal ?? line.text,
    lang: line.lang,
    dir: "auto",
    rows: 2,
    maxLength: MAX_CORRECTION_LENGTH,
  });
}

/**
 * Returns a form that posts a correction for each of `lines` that the user changes.
 * A line has `text` and `lang`, `language` if it is a translation, and optionally a `proposal`.
 */
export function createCorrectionForm(api, { track, utterance, lines }, onSaved) {
  const textAreas = lines.map(createTextArea);

  async function saveCorrections() {
    for (const [index, line] of lines.entries()) {
      const text = textAreas[index].value.trim();
      if (text !== line.text) {
        const body = { track, utterance, language: line.language, text };
        await api.requestJson("POST", "corrections", { body });
      }
    }
    onSaved();
  }

  const labels = lines.map((line, index) => {
    const messageKey = line.language ? "translationText" : "originalText";
    return createElement("label", {}, getMessage(messageKey), textAreas[index]);
  });
  const saveButton = createElement("button", { className: "primary" }, getMessage("save"));
  const properties = { className: "stack tight", onsubmit: withErrorToast(saveCorrections) };
  return createElement("form", properties, labels, createElement("div", {}, saveButton));
}

function createReviewCard(api, queueEntry) {
  const card = createElement("div", { className: "card stack tight" });

  function showConfirmation() {
    card.replaceChildren(createElement("p", { role: "status" }, getMessage("saved")));
  }

  const line = { text: queueEntry.text, proposal: queueEntry.proposal, lang: queueEntry.language };
  if (queueEntry.source_language) {
    line.language = queueEntry.language;
  }
  if (queueEntry.source) {
    card.append(createElement("p", { lang: queueEntry.source_language }, queueEntry.source));
  }
  if (queueEntry.proposal) {
    card.append(
      createElement("small", {}, getMessage("proposedBy", { name: queueEntry.proposed_by })),
    );
  }
  const meetingApi = new ApiClient(api.token, queueEntry.meeting);
  card.append(createCorrectionForm(meetingApi, { ...queueEntry, lines: [line] }, showConfirmation));
  return card;
}

function createTermSuggestions(suggestions) {
  const heading = createElement("b", {}, `${getMessage("suggestedTerms")}: `);
  const terms = suggestions.map((suggestion) => `${suggestion.term} (${suggestion.n_corrections})`);
  return createElement("p", {}, heading, terms.join(", "));
}

/** Loads the review queue of `api`'s meeting, or of the whole tenant if it has no meeting. */
export async function loadReviewView(api) {
  const { lines, terms } = await api.requestJson("GET", api.meeting ? "review" : "v1/review");
  const view = createElement("div", { className: "stack" });
  if (terms.length > 0) {
    view.append(createTermSuggestions(terms));
  }
  if (lines.length > 0) {
    view.append(...lines.map((queueEntry) => createReviewCard(api, queueEntry)));
  } else {
    view.append(createMutedText(getMessage("noData")));
  }
  return view;
}
