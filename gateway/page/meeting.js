// The meeting page: joins the meeting, and sets up the controls of the participant's role.

import "./captions.js";
import { ApiClient } from "./api.js";
import { getElement } from "./dom.js";
import { setUpHostControls } from "./host-controls.js";
import { getMessage } from "./i18n.js";
import { preferences, updatePreferences } from "./preferences.js";
import { setUpSpeakerControls } from "./speaker-controls.js";
import { showToast } from "./toast.js";
import { setUpViewerControls } from "./viewer-controls.js";

const DEVICE_SECRET_UINT32_COUNT = 5;

/** Moves the link's token from the address bar to storage, so a copied address does not leak it. */
function takeInvitationToken(meeting) {
  const storageKey = `token:${meeting}`;
  const fragmentParameters = new URLSearchParams(location.hash.slice(1));
  const linkToken = fragmentParameters.get("token");
  if (linkToken) {
    sessionStorage[storageKey] = linkToken;
    localStorage[storageKey] = linkToken;
  }
  history.replaceState(null, "", location.search);
  return sessionStorage[storageKey] ?? localStorage[storageKey];
}

/** Returns the random secret that identifies this browser's person, creating it on first use. */
function ensureDeviceSecret() {
  if (!preferences.device) {
    const randomValues = crypto.getRandomValues(new Uint32Array(DEVICE_SECRET_UINT32_COUNT));
    updatePreferences({ device: randomValues.join("-") });
  }
  return preferences.device;
}

function joinMeeting(meeting) {
  const api = new ApiClient(takeInvitationToken(meeting), meeting);
  return api.requestJson("POST", "join", { body: { secret: ensureDeviceSecret() } });
}

function markMeetingEnded() {
  document.body.dataset.ended = "";
}

export async function showMeetingPage(meeting) {
  const participant = await joinMeeting(meeting);
  const api = new ApiClient(participant.token, meeting);
  const title = participant.meeting.title || getMessage("meeting");
  document.body.dataset.role = participant.role;
  document.title = `${title} · Surtitle`;
  getElement("title").textContent = title;
  getElement("meeting").hidden = false;

  setUpViewerControls(api, participant);
  if (participant.meeting.ended) {
    markMeetingEnded();
    showToast(getMessage("ended"));
  }
  getElement("captions").addEventListener("status", ({ detail: status }) => {
    if (status.kind === "ended") {
      markMeetingEnded();
    }
  });
  if (participant.role === "host") {
    setUpHostControls(api);
  }
  if (participant.role !== "viewer") {
    await setUpSpeakerControls(api, participant);
  }
}
