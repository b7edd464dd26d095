// Line charts as SVG, and bar charts as tables.

import { createElement, createMutedText } from "./dom.js";
import { getMessage } from "./i18n.js";

const CHART_WIDTH = 460;
const CHART_HEIGHT = 190;
const PLOT_LEFT = 44;
const PLOT_RIGHT = CHART_WIDTH - 14;
const PLOT_TOP = 10;
const PLOT_BOTTOM = CHART_HEIGHT - 24;
const Y_LABEL_RIGHT = PLOT_LEFT - 8;
const Y_LABEL_BASELINE_OFFSET = 4;
const X_LABEL_BASELINE = CHART_HEIGHT - 5;
const MAX_TICK_INTERVAL_COUNT = 4;
const TICK_MULTIPLIERS = [1, 2, 5, 10];
const SERIES_COLOR_COUNT = 6;
const MAX_SPARSE_POINT_COUNT = 40;
const SPARSE_POINT_RADIUS = 3;
const DENSE_POINT_RADIUS = 1.2;

const tickFormat = new Intl.NumberFormat("en", {
  notation: "compact",
  maximumSignificantDigits: 3,
});

/** Rounds to about three significant digits, but keeps every digit of the integer part. */
function formatValue(value) {
  let maximumFractionDigits = 0;
  if (value < 10) {
    maximumFractionDigits = 2;
  } else if (value < 100) {
    maximumFractionDigits = 1;
  }
  return value.toLocaleString(undefined, { maximumFractionDigits });
}

function createSvgElement(tagName, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tagName);
  for (const [name, value] of Object.entries(attributes)) {
    element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}

function createFigure(title, ...children) {
  return createElement("figure", {}, createElement("figcaption", {}, title), ...children);
}

function createEmptyFigure(title) {
  return createFigure(title, createMutedText(getMessage("noData")));
}

function getSeriesClassName(seriesIndex) {
  return `series-${seriesIndex % SERIES_COLOR_COUNT}`;
}

/** Maps data values to SVG coordinates. The y axis runs from 0 to a round tick value. */
class PlotScale {
  constructor(points) {
    this.minX = Math.min(...points.map((point) => point.x));
    this.maxX = Math.max(...points.map((point) => point.x));
    const maxY = Math.max(...points.map((point) => point.y)) || 1;
    const minTickStep = maxY / MAX_TICK_INTERVAL_COUNT;
    const magnitude = 10 ** Math.floor(Math.log10(minTickStep));
    const candidateSteps = TICK_MULTIPLIERS.map((multiplier) => multiplier * magnitude);
    this.tickStep = candidateSteps.find((step) => MAX_TICK_INTERVAL_COUNT * step >= maxY);
    this.tickIntervalCount = Math.ceil(maxY / this.tickStep);
  }

  get hasSingleX() {
    return this.minX === this.maxX;
  }

  projectX(value) {
    const fraction = this.hasSingleX ? 0.5 : (value - this.minX) / (this.maxX - this.minX);
    return PLOT_LEFT + fraction * (PLOT_RIGHT - PLOT_LEFT);
  }

  projectY(value) {
    const fraction = value / (this.tickStep * this.tickIntervalCount);
    return PLOT_BOTTOM - fraction * (PLOT_BOTTOM - PLOT_TOP);
  }
}

function drawYAxis(chart, scale) {
  for (let index = 0; index <= scale.tickIntervalCount; index++) {
    const value = index * scale.tickStep;
    const y = scale.projectY(value);
    const labelAttributes = {
      x: Y_LABEL_RIGHT,
      y: y + Y_LABEL_BASELINE_OFFSET,
      "text-anchor": "end",
    };
    const gridLinePath = `M${PLOT_LEFT} ${y}H${PLOT_RIGHT}`;
    chart.append(createSvgElement("path", { d: gridLinePath, class: "grid" }));
    chart.append(createSvgElement("text", labelAttributes, tickFormat.format(value)));
  }
}

function drawXAxis(chart, scale, formatX) {
  function drawLabel(value, anchor) {
    const attributes = { x: scale.projectX(value), y: X_LABEL_BASELINE, "text-anchor": anchor };
    chart.append(createSvgElement("text", attributes, formatX(value)));
  }

  if (scale.hasSingleX) {
    drawLabel(scale.minX, "middle");
  } else {
    drawLabel(scale.minX, "start");
    drawLabel(scale.maxX, "end");
  }
}

function createSeriesGroup({ name, points }, className, scale, formatX) {
  const coordinates = points.map(({ x, y }) => `${scale.projectX(x)},${scale.projectY(y)}`);
  const polyline = createSvgElement("polyline", { points: coordinates.join(" ") });
  const radius = points.length > MAX_SPARSE_POINT_COUNT ? DENSE_POINT_RADIUS : SPARSE_POINT_RADIUS;
  const markers = points.map(({ x, y }) => {
    const tooltip = createSvgElement("title", {}, `${name} ${formatX(x)}: ${formatValue(y)}`);
    return createSvgElement(
      "circle",
      { cx: scale.projectX(x), cy: scale.projectY(y), r: radius },
      tooltip,
    );
  });
  return createSvgElement("g", { class: className }, polyline, ...markers);
}

function createLegend(seriesList) {
  const entries = seriesList.map(({ name }, index) =>
    createElement("span", { className: getSeriesClassName(index) }, name),
  );
  return createElement("p", { className: "legend" }, entries);
}

/** Each series is `{name, points}`, and each point is `{x, y}`. Empty series are omitted. */
export function createLineChart(title, allSeries, formatX) {
  const seriesList = allSeries.filter((series) => series.points.length > 0);
  if (seriesList.length === 0) {
    return createEmptyFigure(title);
  }
  const scale = new PlotScale(seriesList.flatMap((series) => series.points));
  const lastValues = seriesList.map(
    ({ name, points }) => `${name} ${formatValue(points.at(-1).y)}`,
  );
  const chart = createSvgElement("svg", {
    viewBox: `0 0 ${CHART_WIDTH} ${CHART_HEIGHT}`,
    role: "img",
    "aria-label": `${title}: ${lastValues.join(", ")}`,
  });
  drawYAxis(chart, scale);
  drawXAxis(chart, scale, formatX);
  for (const [index, series] of seriesList.entries()) {
    chart.append(createSeriesGroup(series, getSeriesClassName(index), scale, formatX));
  }
  const legend = seriesList.length > 1 ? createLegend(seriesList) : null;
  return createFigure(title, chart, legend);
}

function createBarRow({ name, value, suffix }, maxValue) {
  const bar = createElement("i");
  const widthPercent = (100 * value) / maxValue;
  bar.style.width = `${widthPercent}%`;
  const suffixElement = suffix ? createElement("small", {}, ` ${suffix}`) : null;
  return createElement(
    "tr",
    {},
    createElement("th", { scope: "row" }, name),
    createElement("td", {}, bar),
    createElement("td", {}, formatValue(value), suffixElement),
  );
}

/** Each bar is `{name, value}`, with an optional `suffix` that follows the value. */
export function createBarChart(title, bars) {
  if (bars.length === 0) {
    return createEmptyFigure(title);
  }
  const maxValue = Math.max(...bars.map((bar) => bar.value)) || 1;
  const rows = bars.map((bar) => createBarRow(bar, maxValue));
  return createFigure(title, createElement("table", { className: "bars" }, rows));
}
