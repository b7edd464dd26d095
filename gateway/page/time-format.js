// Formats durations, and Unix times in milliseconds in the browser's time zone.

const MS_PER_SECOND = 1000;
const SECONDS_PER_MINUTE = 60;

/** Returns `M:SS`. */
export function formatDuration(durationMs) {
  const totalSeconds = Math.max(0, Math.floor(durationMs / MS_PER_SECOND));
  const minutes = Math.floor(totalSeconds / SECONDS_PER_MINUTE);
  const seconds = String(totalSeconds % SECONDS_PER_MINUTE).padStart(2, "0");
  return `${minutes}:${seconds}`;
}

export function formatTime(timeMs) {
  return new Date(timeMs).toTimeString().slice(0, "HH:MM".length);
}

export function formatTimeWithSeconds(timeMs) {
  return new Date(timeMs).toTimeString().slice(0, "HH:MM:SS".length);
}

/** Returns the month and day, in the interface's language. */
export function formatDate(timeMs) {
  const locale = document.documentElement.lang;
  return new Date(timeMs).toLocaleDateString(locale, { month: "short", day: "numeric" });
}
