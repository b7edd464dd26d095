// The preferences that this browser stores, and their effect on the document.

import { resolveInterfaceLanguage, translateDocument } from "./i18n.js";

const PIXELS_PER_REM = 16;
// These keys are persisted in `localStorage`, so renaming one discards its stored value.
const DEFAULT_PREFERENCES = {
  size: 22,
  theme: "auto",
  interface: resolveInterfaceLanguage(navigator.language),
  bilingual: true,
};

const storedPreferences = JSON.parse(localStorage.surtitle ?? "{}");
export const preferences = { ...DEFAULT_PREFERENCES, ...storedPreferences };

export function applyPreferences() {
  const root = document.documentElement;
  root.lang = preferences.interface;
  root.style.colorScheme = preferences.theme === "auto" ? "light dark" : preferences.theme;
  root.style.setProperty("--caption-font-size", `${preferences.size / PIXELS_PER_REM}rem`);
  translateDocument();
}

/** Stores and applies `changes`. */
export function updatePreferences(changes) {
  Object.assign(preferences, changes);
  localStorage.surtitle = JSON.stringify(preferences);
  applyPreferences();
}
