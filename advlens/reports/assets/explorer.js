// The explorer of texts. reports/explorer.py builds its data. Texts reach the page only as text nodes.

const { runs, levelCount, texts } = JSON.parse(await decompress("explorer-data"));
const [search, classFilter, outcomeFilter, order, count, previous, next] =
  ["search", "class", "outcome", "order", "count", "previous", "next"].map((id) => document.getElementById(id));
const runSelects = [...document.querySelectorAll("#explorer .run")];
for (const text of texts) text.content = text.segments.join("\n");
const meanLength = texts.reduce((sum, text) => sum + text.content.length, 0) / texts.length;
const pageSize = meanLength > 400 ? 3 : 8;

const OUTCOMES = {
  all: () => true,
  flipped: (result) => result.before === result.label && result.after !== result.label,
  survived: (result) => result.before === result.label && result.after === result.label,
  misclassified: (result) => result.before !== result.label,
  differs: (result, other) => other && (result.before !== other.before || result.after !== other.after),
};
// Keys in ascending order. NaN comes last: a text that is misclassified without an attack, or has no radius.
const SORT_KEYS = {
  fall: (result) => (result.before === result.label ? result.attackedMargin - result.margin : NaN),
  smallestRadius: (result) => Number(result.radius) || NaN,
  largestRadius: (result) => -Number(result.radius ?? NaN),
  length: (_, text) => text.content.length,
  row: (_, text) => text.row,
};
let matches = [];
let pageStart = 0;
let pattern = null;

function createElement(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

function formatNumber(value) {
  return value === null ? "–" : Number(value).toLocaleString("en", { maximumSignificantDigits: 3 });
}

function renderSegment(segment, { steps, levels }, scale, tokens) {
  const characters = Array.from(segment); // the offsets count code points, and not UTF-16 units
  const found = pattern ? [...segment.matchAll(pattern)] : [];
  const paragraph = Object.assign(createElement("p", "segment"), { dir: "auto" });
  let position = 0;
  let unitOffset = 0;
  steps.forEach((length, index) => {
    const part = characters.slice(position, position + length).join("");
    const start = unitOffset;
    position += length;
    unitOffset += part.length;
    if (index % 2 === 0) return paragraph.append(part);
    const level = levels[(index - 1) / 2] / levelCount;
    const isFound = found.some((match) => match.index < unitOffset && start < match.index + match[0].length);
    const token = createElement(isFound ? "mark" : "span", level < 0 ? "raises" : "lowers", part);
    token.style.setProperty("--level", Math.abs(level));
    token.title = `about ${(level * scale).toPrecision(2)}`;
    paragraph.append(token);
    tokens.push({ part, level });
  });
  paragraph.append(createElement("span", "unread", characters.slice(position).join("")));
  return paragraph;
}

function renderResult(text, runIndex) {
  const result = text.results[runIndex];
  const name = runs.length > 1 ? [createElement("b", "", runs[runIndex].name)] : [];
  if (!result) return createElement("div", "muted", ...name, " did not attribute this text.");
  const renderClass = (value) => createElement("bdi", value === result.label ? "class" : "class wrong", value);
  const facts = [
    createElement("span", "", renderClass(result.before), " → ", renderClass(result.after), " under attack"),
    createElement("span", "", `margin ${formatNumber(result.margin)} → ${formatNumber(result.attackedMargin)}`),
  ];
  if (result.radius !== null) facts.push(createElement("span", "", `minimum radius ${formatNumber(result.radius)}`));
  const tokens = [];
  const segments = text.segments.map((part, index) => renderSegment(part, result.tokens[index], result.scale, tokens));
  const topTokens = tokens.filter((token) => token.level > 0).sort((a, b) => b.level - a.level).slice(0, 4);
  const ranking = topTokens.map(({ part, level }) =>
    createElement("span", "", createElement("bdi", "", part), ` ${(level * result.scale).toPrecision(2)}`));
  const footer = createElement("p", "result-facts muted", ...(ranking.length ? ["Top tokens:", ...ranking] : []));
  return createElement("div", "", createElement("p", "result-facts", ...name, ...facts), ...segments, footer);
}

function getRunIndices() {
  const [first, second] = runSelects.map((select) => Number(select.value));
  if (runs.length === 2) return [first, 1 - first];
  return runs.length === 1 ? [first] : [first, second];
}

function renderPage(start) {
  pageStart = start;
  const runIndices = getRunIndices();
  const page = matches.slice(start, start + pageSize);
  document.getElementById("texts").replaceChildren(...page.map((text) => {
    const label = runs[runIndices[0]].hasLabels ? ` · label: ${text.results[runIndices[0]].label}` : "";
    const results = createElement("div", "results", ...runIndices.map((index) => renderResult(text, index)));
    return createElement("article", "", createElement("p", "muted", `Row ${text.row}${label}`), results);
  }));
  const total = matches.length.toLocaleString("en");
  count.textContent = page.length ? `${start + 1}–${start + page.length} of ${total}` : "No text matches";
  previous.disabled = start === 0;
  next.disabled = start + pageSize >= matches.length;
}

function updateMatches() {
  const [first, second] = getRunIndices();
  const query = search.value.trim().replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  pattern = query ? new RegExp(query, "giu") : null;
  const keys = new Map();
  for (const text of texts) {
    const result = text.results[first];
    if (!result || (classFilter.selectedIndex > 0 && result.label !== classFilter.value)) continue;
    if (!OUTCOMES[outcomeFilter.value](result, text.results[second])) continue;
    if (!pattern || text.content.search(pattern) >= 0) keys.set(text, SORT_KEYS[order.value](result, text));
  }
  const compare = (a, b) => Number.isNaN(a) - Number.isNaN(b) || (a > b) - (a < b);
  matches = [...keys.keys()].sort((a, b) => compare(keys.get(a), keys.get(b)));
  renderPage(0);
}

const labels = new Set(texts.flatMap((text) => text.results.filter(Boolean).map((result) => result.label)));
for (const label of [...labels].sort(new Intl.Collator("en", { numeric: true }).compare)) {
  classFilter.add(new Option(label, label));
}
document.querySelector("#explorer .controls").oninput = updateMatches;
previous.onclick = () => renderPage(pageStart - pageSize);
next.onclick = () => renderPage(pageStart + pageSize);
updateMatches();
