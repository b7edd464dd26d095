// A speaker's private coaching hints, and their ratings.

import { createElement } from "./dom.js";
import { getMessage } from "./i18n.js";

const HINT_DURATION_MS = 45_000;

function createHintCard(api, hint) {
  const { advice } = hint;
  const card = createElement("div", { className: `hint ${advice.severity}` });

  function rateHint(isHelpful) {
    card.remove();
    const body = { hint_at_ms: hint.at_ms, hint_type: advice.type, helpful: isHelpful };
    api.requestJson("POST", "ratings", { body });
  }

  function createButton(messageKey, onclick) {
    return createElement("button", { className: "plain", onclick }, getMessage(messageKey));
  }

  const adviceElement = createElement(
    "p",
    { lang: hint.language },
    createElement("b", {}, advice.message),
    createElement("small", {}, getMessage("private")),
    createElement("br"),
    advice.actionable_tip,
  );
  const buttons = [
    createButton("helpful", () => rateHint(true)),
    createButton("unhelpful", () => rateHint(false)),
    createButton("dismiss", () => card.remove()),
  ];
  card.append(adviceElement, createElement("div", { className: "row" }, buttons));
  return card;
}

/** Shows the latest hint in `container`. It expires unless it is hovered or focused by then. */
export function subscribeToHints(api, container) {
  function showHint(event) {
    if (!event.advice) {
      return;
    }
    const card = createHintCard(api, event);
    container.replaceChildren(card);
    setTimeout(() => {
      if (!card.matches(":hover, :focus-within")) {
        card.remove();
      }
    }, HINT_DURATION_MS);
  }

  api.subscribe("hints", {}, { onEvent: showHint });
}
