// The controls that every participant has: language, search, downloads, minutes and display.

import { createElement, downloadBlob, getElement } from "./dom.js";
import { addLanguageOptions, getMessage } from "./i18n.js";
import { loadMinutesView } from "./minutes.js";
import { closeModal, showModal } from "./modal.js";
import { preferences, updatePreferences } from "./preferences.js";
import { setClickHandler, withErrorToast } from "./toast.js";

const TRANSCRIPT_FORMATS = ["txt", "vtt", "srt", "json"];
const BILINGUAL_FORMATS = ["vtt", "srt"];
// Each is the id of a control and the key of its preference.
const DISPLAY_PREFERENCES = ["size", "theme", "interface"];

const captions = getElement("captions");
const languageSelect = getElement("language");
const bilingualCheckbox = getElement("bilingual");

function isBilingual() {
  return languageSelect.value !== "" && bilingualCheckbox.checked;
}

function buildOverlayUrl(meeting, viewerToken) {
  const query = new URLSearchParams({ meeting });
  if (languageSelect.value) {
    query.set("language", languageSelect.value);
  }
  if (isBilingual()) {
    query.set("bilingual", "1");
  }
  return `overlay?${query}#token=${viewerToken}`;
}

function setUpLanguageControls(api, participant) {
  function applyLanguage() {
    if (languageSelect.value) {
      captions.setAttribute("language", languageSelect.value);
    } else {
      captions.removeAttribute("language");
    }
    captions.toggleAttribute("bilingual", bilingualCheckbox.checked);
    bilingualCheckbox.parentElement.hidden = !languageSelect.value;
    getElement("overlay").href = buildOverlayUrl(api.meeting, participant.viewer_token);
  }

  const meetingLanguages = participant.meeting.translate_to;
  const linkLanguage = new URLSearchParams(location.search).get("language");
  const requestedLanguage = linkLanguage ?? preferences.language;
  addLanguageOptions(languageSelect, [requestedLanguage, ...meetingLanguages]);
  languageSelect.value = requestedLanguage ?? meetingLanguages[0] ?? "";
  bilingualCheckbox.checked = preferences.bilingual;
  languageSelect.onchange = () => {
    updatePreferences({ language: languageSelect.value });
    applyLanguage();
  };
  bilingualCheckbox.onchange = () => {
    updatePreferences({ bilingual: bilingualCheckbox.checked });
    applyLanguage();
  };
  applyLanguage();
}

function connectCaptions(api) {
  captions.addEventListener("connection", ({ detail: state }) => {
    getElement("connection-state").className = state;
  });
  captions.setAttribute("token", api.token);
  captions.setAttribute("meeting", api.meeting);
}

function setUpSearch() {
  getElement("search").oninput = ({ target }) => {
    const count = captions.search(target.value);
    getElement("match-count").textContent = target.value ? getMessage("matchCount", { count }) : "";
  };
}

async function downloadTranscript(api, format) {
  const query = {
    format,
    language: languageSelect.value,
    bilingual: isBilingual() && BILINGUAL_FORMATS.includes(format),
  };
  downloadBlob(await api.getBlob("transcript", query), `transcript.${format}`);
}

function setUpDownloads(api) {
  for (const format of TRANSCRIPT_FORMATS) {
    const onclick = withErrorToast(() => downloadTranscript(api, format));
    getElement("downloads").append(
      createElement("button", { type: "button", onclick }, format.toUpperCase()),
    );
  }
}

function setUpMinutes(api, participant) {
  function revealLine(lineId) {
    closeModal();
    captions.reveal(lineId);
  }

  const options = { isEditable: participant.role === "host", onCitationClick: revealLine };
  setClickHandler("minutes", () => showModal("minutes", loadMinutesView(api, options)));
}

function setUpDisplayPreferences() {
  for (const name of DISPLAY_PREFERENCES) {
    const control = getElement(name);
    control.value = preferences[name];
    control.oninput = () => {
      updatePreferences({ [name]: control.value });
      captions.relabel();
    };
  }
}

export function setUpViewerControls(api, participant) {
  setUpLanguageControls(api, participant);
  connectCaptions(api);
  setUpSearch();
  setUpDownloads(api);
  setUpMinutes(api, participant);
  setUpDisplayPreferences();
  setClickHandler("open-menu", () => getElement("menu").showModal());
}
