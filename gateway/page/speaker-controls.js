// The controls of a speaker: audio capture, corrections, the coach and personal settings.

import { AudioSender, AudioSource, captureAudio } from "./audio-sender.js";
import { getElement } from "./dom.js";
import { subscribeToHints } from "./hints.js";
import { addLanguageOptions, getMessage } from "./i18n.js";
import { closeModal, showModal } from "./modal.js";
import { preferences, updatePreferences } from "./preferences.js";
import { loadReportView } from "./report.js";
import { createCorrectionForm } from "./review.js";
import { setClickHandler, showToast, withErrorToast } from "./toast.js";

const LIST_SEPARATOR_PATTERN = /[,，、]/;

const speakButton = getElement("speak");
const shareTabButton = getElement("share-tab");
const nameInput = getElement("name");
const languageSelect = getElement("spoken-language");
const sharedCheckbox = getElement("shared");

function setUpAudioControls(api, participant) {
  let activeSender = null;

  function setActiveSender(sender) {
    activeSender = sender;
    const isSending = sender !== null;
    speakButton.dataset.text = isSending ? "stop" : "start";
    speakButton.classList.toggle("active", isSending);
    speakButton.disabled = false;
    for (const control of [nameInput, languageSelect, shareTabButton, sharedCheckbox]) {
      control.disabled = isSending;
    }
    // This also renders the button's new label.
    updatePreferences({ name: nameInput.value, spoken: languageSelect.value });
  }

  function showAudioLevel(level) {
    speakButton.style.setProperty("--level", Math.sqrt(level));
  }

  function handleTrackEnd(errorMessage) {
    setActiveSender(null);
    if (errorMessage) {
      showToast(errorMessage);
    }
  }

  async function startSending(source) {
    const trackOptions = {
      speaker: nameInput.value.trim() || getMessage("defaultSpeakerName"),
      language: languageSelect.value,
      shared: source === AudioSource.TAB || sharedCheckbox.checked,
      role: participant.role,
    };
    try {
      const stream = await captureAudio(source);
      const callbacks = { onLevel: showAudioLevel, onEnd: handleTrackEnd };
      const sender = new AudioSender(api, stream, trackOptions, callbacks);
      await sender.start();
      setActiveSender(sender);
    } finally {
      speakButton.disabled = false;
    }
  }

  async function toggleMicrophone() {
    speakButton.disabled = true;
    if (activeSender) {
      activeSender.stop();
    } else {
      await startSending(AudioSource.MICROPHONE);
    }
  }

  addLanguageOptions(languageSelect);
  languageSelect.value = preferences.spoken ?? "";
  nameInput.value = participant.name ?? preferences.name ?? "";
  nameInput.readOnly = Boolean(participant.name);
  shareTabButton.hidden = !navigator.mediaDevices?.getDisplayMedia;
  speakButton.onclick = withErrorToast(toggleMicrophone);
  shareTabButton.onclick = withErrorToast(() => startSending(AudioSource.TAB));
}

function setUpCorrections(api) {
  const captions = getElement("captions");
  captions.toggleAttribute("editable", true);
  captions.addEventListener("correct", ({ detail }) => {
    showModal("correctionTitle", createCorrectionForm(api, detail, closeModal));
  });
}

function parseList(text) {
  const items = text.split(LIST_SEPARATOR_PATTERN).map((item) => item.trim());
  return items.filter(Boolean);
}

async function setUpPersonalSettings(api) {
  function saveSettings(changes) {
    return api.requestJson("PUT", "me", { body: changes });
  }

  const settings = await api.requestJson("GET", "me");
  for (const name of ["coaching", "consent"]) {
    const checkbox = getElement(name);
    checkbox.checked = settings[name];
    checkbox.onchange = withErrorToast(() => saveSettings({ [name]: checkbox.checked }));
  }
  const fillersInput = getElement("fillers");
  fillersInput.value = settings.fillers.join(", ");
  fillersInput.onchange = withErrorToast(() =>
    saveSettings({ fillers: parseList(fillersInput.value) }),
  );
}

export async function setUpSpeakerControls(api, participant) {
  setUpAudioControls(api, participant);
  subscribeToHints(api, getElement("hints"));
  setUpCorrections(api);
  setClickHandler("report", () => showModal("report", loadReportView(api)));
  await setUpPersonalSettings(api);
}
