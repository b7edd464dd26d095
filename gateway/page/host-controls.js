// The controls of a host: invitations, the review queue, the glossary and ending the meeting.

import { createElement, createMutedText, getElement } from "./dom.js";
import { getMessage } from "./i18n.js";
import { showModal } from "./modal.js";
import { loadReviewView } from "./review.js";
import { setClickHandler, showToast, withErrorToast } from "./toast.js";

const LOOPBACK_HOST_PATTERN = /^(localhost|127\.[\d.]+|\[::1])$/;

async function copyToClipboard(text) {
  await navigator.clipboard.writeText(text);
  showToast(getMessage("copied"));
}

function createInvitationCard(role, invitation) {
  const urlInput = createElement("input", {
    value: invitation.url,
    readOnly: true,
    ariaLabel: getMessage(role),
  });
  urlInput.onfocus = () => urlInput.select();
  const card = createElement(
    "div",
    { className: "card stack tight" },
    createElement("h3", {}, getMessage(role)),
    createElement("img", { src: invitation.qr, alt: getMessage("qrCode") }),
    urlInput,
  );
  if (navigator.clipboard) {
    const onclick = withErrorToast(() => copyToClipboard(invitation.url));
    card.append(createElement("button", { onclick }, getMessage("copy")));
  }
  return card;
}

async function loadInvitationView(api) {
  const [viewerInvitation, speakerInvitation] = await Promise.all([
    api.requestJson("POST", "tokens", { body: { role: "viewer" } }),
    api.requestJson("POST", "tokens", { body: { role: "speaker" } }),
  ]);
  const isLoopback = LOOPBACK_HOST_PATTERN.test(new URL(viewerInvitation.url).hostname);
  const warning = isLoopback ? createMutedText(getMessage("loopbackLinks")) : null;
  const cards = createElement(
    "div",
    { className: "invitations" },
    createInvitationCard("viewer", viewerInvitation),
    createInvitationCard("speaker", speakerInvitation),
  );
  return createElement("div", { className: "stack" }, warning, cards);
}

async function uploadGlossary(api, fileInput) {
  const [file] = fileInput.files;
  if (!file) {
    return;
  }
  try {
    const glossarySummary = await api.requestJson("PUT", "glossary", { body: file });
    showToast(getMessage("termCount", { count: glossarySummary.n_terms }));
  } finally {
    fileInput.value = ""; // Otherwise, choosing the same file again fires no change event.
  }
}

/** Generates the minutes unless they exist. It fails silently for a meeting without speech. */
async function ensureMinutes(api) {
  try {
    await api.requestJson("GET", "minutes");
  } catch {
    await api.requestJson("POST", "minutes").catch(() => null);
  }
}

async function endMeeting(api) {
  if (!confirm(getMessage("confirmEnd"))) {
    return;
  }
  const settings = await api.requestJson("GET", "");
  await api.requestJson("PUT", "", { body: { ...settings, ended: true } });
  await ensureMinutes(api);
  getElement("minutes").click();
}

export function setUpHostControls(api) {
  setClickHandler("invite", () => showModal("invite", loadInvitationView(api)));
  setClickHandler("review", () => showModal("review", loadReviewView(api)));
  setClickHandler("end", () => endMeeting(api));
  getElement("glossary").onchange = withErrorToast(({ target }) => uploadGlossary(api, target));
}
