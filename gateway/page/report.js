// A speaker's private coaching report.

import { createBarChart, createLineChart } from "./charts.js";
import { createElement, createMutedText } from "./dom.js";
import { getMessage } from "./i18n.js";
import { formatDate, formatDuration } from "./time-format.js";

const MAX_LISTED_FILLER_COUNT = 60;
const SECONDS_PER_MINUTE = 60;

function createTile(titleKey, value, caption) {
  return createElement(
    "div",
    { className: "tile" },
    createElement("small", {}, getMessage(titleKey)),
    createElement("b", {}, String(value)),
    createElement("small", {}, caption),
  );
}

function createSummaryTiles(report) {
  const { overall } = report;
  const fillersPerMinute = (SECONDS_PER_MINUTE * overall.n_fillers) / Math.max(1, overall.talk_s);
  const interruptions = getMessage("interruptions", { count: report.n_interruptions });
  const paceCaption = `${getMessage(overall.unit)} · ${getMessage(overall.rhythm)}`;
  const talkSharePercent = Math.round(100 * report.share);
  const tiles = [
    createTile("pace", overall.pace, paceCaption),
    createTile("fillers", fillersPerMinute.toFixed(1), getMessage("perMinute")),
    createTile("talkShare", `${talkSharePercent}%`, interruptions),
  ];
  if (overall.pitch_range) {
    tiles.push(createTile("pitchRange", overall.pitch_range, getMessage("semitones")));
  }
  return createElement("div", { className: "tiles" }, tiles);
}

function createAdviceParagraph(advice) {
  const message = createElement("b", {}, advice.message);
  return createElement(
    "p",
    { className: `hint ${advice.severity}` },
    message,
    " ",
    advice.actionable_tip,
  );
}

function createPaceChart(report) {
  const points = report.pace.map(([timeMs, pace]) => ({ x: timeMs, y: pace }));
  const endpoints = points.filter((_, index) => index === 0 || index === points.length - 1);
  const baselinePoints = endpoints.map(({ x }) => ({ x, y: report.overall.baseline }));
  const seriesList = [
    { name: getMessage("pace"), points },
    { name: getMessage("baseline"), points: baselinePoints },
  ];
  const formatElapsedTime = (timeMs) => formatDuration(timeMs - report.start_ms);
  return createLineChart(getMessage("paceOverTime"), seriesList, formatElapsedTime);
}

function createPauseChart(report) {
  const bars = report.pauses.map(([minDurationMs, count]) => ({
    name: `≥ ${minDurationMs / 1000} s`,
    value: count,
  }));
  return createBarChart(getMessage("pauses"), bars);
}

/** Charts `field` over the speaker's past meetings. */
function createProgressChart(report, titleKey, field) {
  const points = report.progress.map((meeting) => ({ x: meeting.start_ms, y: meeting[field] }));
  return createLineChart(getMessage(titleKey), [{ name: getMessage("you"), points }], formatDate);
}

function createFillerList(report) {
  if (report.fillers.length === 0) {
    return createElement("p", {}, getMessage("none"));
  }
  const items = report.fillers.slice(0, MAX_LISTED_FILLER_COUNT).map((filler) => {
    const time = createElement("time", {}, formatDuration(filler.start_ms - report.start_ms));
    const mark = createElement("mark", {}, filler.text);
    return createElement("li", {}, time, filler.before, " ", mark, " ", filler.after);
  });
  return createElement("ul", { className: "filler-list", lang: report.language }, items);
}

export async function loadReportView(api) {
  const report = await api.getOptionalJson("report");
  if (!report) {
    return createMutedText(getMessage("noReport"));
  }
  const charts = [
    createPaceChart(report),
    createPauseChart(report),
    createProgressChart(report, "paceProgress", "pace"),
    createProgressChart(report, "fillerProgress", "fillers_a_minute"),
  ];
  return createElement(
    "div",
    { className: "stack" },
    createSummaryTiles(report),
    report.advice.map(createAdviceParagraph),
    createElement("div", { className: "charts" }, charts),
    createElement("h3", {}, getMessage("fillersInContext")),
    createFillerList(report),
  );
}
