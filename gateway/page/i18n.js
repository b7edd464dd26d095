// Localisation: message lookup, translation of static HTML, and language names.

import { MESSAGES } from "./messages.js";

// For each data attribute that holds a message key, the property that receives the message.
const PROPERTIES_BY_ATTRIBUTE = {
  text: "textContent",
  label: "ariaLabel",
  placeholder: "placeholder",
};
const DEFAULT_LANGUAGES = [
  "en",
  "zh",
  "zh-TW",
  "ja",
  "ko",
  "de",
  "fr",
  "es",
  "pt",
  "it",
  "ro",
  "ru",
  "ar",
  "hi",
  "vi",
];
const CHINESE_SCRIPT_NAMES = { zh: "简体中文", "zh-TW": "繁體中文" };
const LANGUAGE_CODE_PATTERN = /^[a-z]{2,3}$/;

/** Returns the supported interface language for a BCP 47 tag. */
export function resolveInterfaceLanguage(languageTag) {
  return languageTag.startsWith("zh") ? "zh" : "en";
}

/** Returns a message in the document's language, with each `{name}` replaced from `values`. */
export function getMessage(key, values = {}) {
  const template = MESSAGES[key][resolveInterfaceLanguage(document.documentElement.lang)];
  return template.replace(/{(\w+)}/g, (_, name) => values[name]);
}

export function translateDocument() {
  for (const [attribute, property] of Object.entries(PROPERTIES_BY_ATTRIBUTE)) {
    for (const element of document.querySelectorAll(`[data-${attribute}]`)) {
      element[property] = getMessage(element.dataset[attribute]);
    }
  }
}

/** Returns a language's name in that language. */
function getNativeName(code) {
  return CHINESE_SCRIPT_NAMES[code] ?? new Intl.DisplayNames(code, { type: "language" }).of(code);
}

/** Adds the default languages to `select`, followed by the valid codes in `extraCodes`. */
export function addLanguageOptions(select, extraCodes = []) {
  const validExtraCodes = extraCodes.filter((code) => LANGUAGE_CODE_PATTERN.test(code ?? ""));
  for (const code of new Set([...DEFAULT_LANGUAGES, ...validExtraCodes])) {
    const option = new Option(getNativeName(code), code);
    option.lang = code;
    select.add(option);
  }
}
