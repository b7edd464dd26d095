// The entry point of the dashboard: a tenant's charts and review queue.

import { ApiClient, HttpStatus } from "./api.js";
import { createBarChart, createLineChart } from "./charts.js";
import { getElement } from "./dom.js";
import { getMessage } from "./i18n.js";
import { applyPreferences } from "./preferences.js";
import { loadReviewView } from "./review.js";
import { formatDate, formatTime } from "./time-format.js";
import { withErrorToast } from "./toast.js";

// In the order of the values in a latency row's `ms` array.
const LATENCY_PERCENTILES = ["p50", "p95"];
const PERCENT_SCALE = 100;
const COST_UNIT = "s";

const periodForm = getElement("period");
const dayCountSelect = periodForm.elements.days;
const apiKeyInput = periodForm.elements.key;

/** Returns one time series for each name that `getName` gives. Null values are omitted. */
function groupIntoSeries(rows, getName, getValue) {
  const rowsWithValue = rows.filter((row) => getValue(row) !== null);
  const seriesList = [];
  for (const [name, seriesRows] of Map.groupBy(rowsWithValue, getName)) {
    const points = seriesRows.map((row) => ({ x: row.time, y: getValue(row) }));
    seriesList.push({ name, points });
  }
  return seriesList;
}

function addTranslationSuffix(name, row) {
  return row.translated ? `${name} (${getMessage("translated")})` : name;
}

function createTimeChart(titleKey, seriesList) {
  const formatX = dayCountSelect.value === "1" ? formatTime : formatDate;
  return createLineChart(getMessage(titleKey), seriesList, formatX);
}

/** Charts `valueField` over time, with one series for each value of `nameField`. */
function createGroupedChart(titleKey, rows, nameField, valueField) {
  const getName = (row) => row[nameField];
  const getValue = (row) => row[valueField];
  return createTimeChart(titleKey, groupIntoSeries(rows, getName, getValue));
}

function createLatencyChart(rows) {
  const seriesList = LATENCY_PERCENTILES.flatMap((percentile, index) =>
    groupIntoSeries(
      rows,
      (row) => addTranslationSuffix(percentile, row),
      (row) => row.ms[index],
    ),
  );
  return createTimeChart("delay", seriesList);
}

function createLanguageChart(rows) {
  const bars = rows.map((row) => ({
    name: addTranslationSuffix(row.language, row),
    value: row.minutes,
  }));
  return createBarChart(getMessage("minutesByLanguage"), bars);
}

function createPercentageBar(name, count, totalCount) {
  const value = totalCount === 0 ? 0 : (PERCENT_SCALE * count) / totalCount;
  return { name, value, suffix: `/ ${totalCount}` };
}

function createCorrectionRateChart(modelRows, correctionRows) {
  const countsByModel = new Map(correctionRows.map((row) => [row.model, row.n_corrected]));
  const bars = modelRows.map((row) =>
    createPercentageBar(row.model, countsByModel.get(row.model) ?? 0, row.n_lines),
  );
  return createBarChart(getMessage("correctionRate"), bars);
}

function createHintRatingChart(rows) {
  const bars = rows.map((row) => createPercentageBar(row.model, row.n_helpful, row.n_rated));
  return createBarChart(getMessage("hintRatings"), bars);
}

function createDriftChart(rows) {
  const confidenceSeries = groupIntoSeries(
    rows,
    () => getMessage("confidence"),
    (row) => PERCENT_SCALE * row.mean_confidence,
  );
  const lowConfidenceSeries = groupIntoSeries(
    rows,
    () => getMessage("lowConfidence"),
    (row) => PERCENT_SCALE * row.unsure,
  );
  return createTimeChart("drift", [...confidenceSeries, ...lowConfidenceSeries]);
}

function createCostChart(rows) {
  const seriesList = groupIntoSeries(
    rows,
    () => COST_UNIT,
    (row) => row.seconds,
  );
  return createTimeChart("cost", seriesList);
}

function createCharts(dashboard) {
  return [
    createLatencyChart(dashboard.delay),
    createLanguageChart(dashboard.languages),
    createGroupedChart("lag", dashboard.load, "stage", "lag_ms"),
    createGroupedChart("loadLevel", dashboard.load, "stage", "level"),
    createCorrectionRateChart(dashboard.models, dashboard.corrections),
    createHintRatingChart(dashboard.hints),
    createGroupedChart("paceTrend", dashboard.coaching, "language", "pace"),
    createGroupedChart("fillerTrend", dashboard.coaching, "language", "fillers"),
    createDriftChart(dashboard.drift),
    createCostChart(dashboard.cost),
  ];
}

async function loadDashboard() {
  const api = new ApiClient(apiKeyInput.value);
  try {
    const query = { days: dayCountSelect.value };
    const dashboard = await api.requestJson("GET", "v1/dashboard", { query });
    getElement("charts").replaceChildren(...createCharts(dashboard));
  } catch (error) {
    if (error.status === HttpStatus.UNAUTHORIZED) {
      apiKeyInput.parentElement.hidden = false;
    }
    throw error;
  }
  getElement("queue").replaceChildren(await loadReviewView(api));
}

const refreshDashboard = withErrorToast(loadDashboard);
applyPreferences();
periodForm.onchange = refreshDashboard;
periodForm.onsubmit = refreshDashboard;
refreshDashboard();
