// The entry point of index.html: shows the meeting that the URL names, or the start page.

import { isAccessDenied } from "./api.js";
import { showHomePage } from "./home.js";
import { getMessage } from "./i18n.js";
import { showMeetingPage } from "./meeting.js";
import { applyPreferences } from "./preferences.js";
import { showToast } from "./toast.js";

function handleMeetingError(error) {
  const hasJoined = Boolean(document.body.dataset.role);
  if (!hasJoined) {
    showHomePage();
  }
  showToast(isAccessDenied(error) ? getMessage("denied") : error.message);
}

const meeting = new URLSearchParams(location.search).get("meeting");

applyPreferences();
// Another link to the same meeting differs only in its fragment, which causes no page load.
addEventListener("hashchange", () => location.reload());
if (meeting) {
  showMeetingPage(meeting).catch(handleMeetingError);
} else {
  showHomePage();
}
