// The start page, where a host creates a meeting.

import { ApiClient, HttpStatus } from "./api.js";
import { getElement } from "./dom.js";
import { addLanguageOptions, getMessage } from "./i18n.js";
import { withErrorToast } from "./toast.js";

function readMeetingSettings(fields) {
  const agendaLines = fields.agenda.value.split("\n").map((line) => line.trim());
  return {
    title: fields.title.value,
    kind: fields.kind.value,
    agenda: agendaLines.filter(Boolean),
    translate_to: [...fields.targetLanguages.selectedOptions].map((option) => option.value),
  };
}

/** Creates the meeting and opens its page, or asks for an API key if the server needs one. */
async function createMeeting(fields) {
  const api = new ApiClient(fields.key.value);
  try {
    const body = readMeetingSettings(fields);
    const { meeting, token } = await api.requestJson("POST", "v1/meetings", { body });
    location.assign(`?${new URLSearchParams({ meeting })}#token=${token}`);
  } catch (error) {
    if (error.status !== HttpStatus.UNAUTHORIZED) {
      throw error;
    }
    fields.key.parentElement.hidden = false;
    fields.key.focus();
    throw new Error(getMessage("apiKeyRequired"));
  }
}

export function showHomePage() {
  const form = getElement("create");
  getElement("home").hidden = false;
  addLanguageOptions(form.elements.targetLanguages);
  form.onsubmit = withErrorToast(() => createMeeting(form.elements));
}
