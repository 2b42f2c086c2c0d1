"use strict";

// Ids are strings throughout, since JavaScript would round a large integer.
const { name, k, unchanged, quantiles, cases } = JSON.parse(document.getElementById("comparison").textContent);
const FEWEST_FOR_A_VERDICT = 10;
const sections = [...document.querySelectorAll("section")];
const element = (id) => document.getElementById(id);
const rowsOf = (number) => [...sections[number].querySelectorAll(".row")];
const idsOf = (number) => cases[number].sides.flat();

let state = { place: 0, marks: cases.map(() => []), done: cases.map(() => false) };

function load() {
  try {
    const saved = JSON.parse(localStorage.getItem(name));
    if (saved?.marks?.length === cases.length && saved.done?.length === cases.length) state = saved;
  } catch {
    element("warning").hidden = false;
  }
}

function save() {
  try {
    localStorage.setItem(name, JSON.stringify(state));
  } catch {
    element("warning").hidden = false;
  }
  show();
}

// The reranked side's nDCG@k less the plain side's. The ideal ranking starts with all the marked rows.
function gain(number) {
  const marks = state.marks[number];
  const discounted = (ids) => ids.reduce((sum, id, rank) => sum + marks.includes(id) / Math.log2(rank + 2), 0);
  const { sides, reranked } = cases[number];
  return marks.length && (discounted(sides[reranked]) - discounted(sides[1 - reranked])) / discounted(marks.slice(0, k));
}

const judged = () => [...cases.keys()].filter((number) => state.done[number]);

function verdict() {
  const total = unchanged + cases.length;
  const same = `${unchanged} of ${total} queries were unchanged in their top ${k}.`;
  const gains = judged().map(gain);
  const count = gains.length;
  if (!cases.length) return `There is nothing to judge. ${same}`;
  if (count < 2) return `The verdict appears once two queries are judged.\n${same}`;
  const mean = gains.reduce((sum, each) => sum + each) / count;
  const variance = gains.reduce((sum, each) => sum + (each - mean) ** 2, 0) / (count - 1);
  const margin = quantiles[count - 2] * Math.sqrt(variance / count);
  const points = (value) => `${value < -0.0005 ? "−" : "+"}${Math.abs(100 * value).toFixed(1)}`;
  const interval = (share) => `${points(share * mean)} (${points(share * (mean - margin))} to ${points(share * (mean + margin))})`;
  const [wins, losses] = [1, -1].map((sign) => gains.filter((each) => sign * each > 1e-9).length);
  let outcome = mean - margin > 0 ? "Reranking helps" : mean + margin < 0 ? "Reranking hurts" : "There is no clear difference";
  if (count < FEWEST_FOR_A_VERDICT) outcome = `A verdict needs ${FEWEST_FOR_A_VERDICT} judged queries`;
  return [
    `${outcome}. On the ${count} judged, the gain in nDCG@${k} and its 95% interval are ${interval(1)} points.`,
    `Reranking is better on ${wins}, worse on ${losses}, and level on ${count - wins - losses}.`,
    unchanged ? `${same} With those, the gain is about ${interval(cases.length / total)}.` : same,
  ].join("\n");
}

function show() {
  const { place } = state;
  element("verdict").textContent = verdict();
  element("export-queries").disabled = element("export-qrels").disabled = !judged().length;
  if (!cases.length) return;
  sections.forEach((section, number) => (section.hidden = number !== place));
  rowsOf(place).forEach((row, i) => row.setAttribute("aria-pressed", state.marks[place].includes(idsOf(place)[i])));
  const progress = judged().length === cases.length ? "All are judged." : `${judged().length} judged.`;
  element("place").textContent = `Query ${place + 1} of ${cases.length}${state.done[place] ? " ✓" : ""}. ${progress}`;
  element("back").disabled = place === 0;
  element("skip").disabled = place === cases.length - 1;
}

function toggle(position) {
  const id = idsOf(state.place)[position];
  const marks = state.marks[state.place];
  state.marks[state.place] = marks.includes(id) ? marks.filter((each) => each !== id) : [...marks, id];
  // Otherwise the verdict would move with each mark, and give away which side is which.
  state.done[state.place] = false;
  save();
}

function move(step) {
  state.place = Math.min(Math.max(state.place + step, 0), cases.length - 1);
  save();
  sections[state.place].querySelector(".query").focus({ preventScroll: true });
  if (sections[state.place].getBoundingClientRect().top < 0) sections[state.place].scrollIntoView();
}

function finish() {
  state.done[state.place] = true;
  const skipped = state.done.indexOf(false);
  move(state.place === cases.length - 1 && skipped >= 0 ? skipped - state.place : 1);
  if (skipped < 0) element("verdict").scrollIntoView({ block: "center" });
}

function toggleFullText() {
  element("whole").setAttribute("aria-pressed", document.body.classList.toggle("whole"));
}

function download(file, records) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(records.map((record) => `${JSON.stringify(record)}\n`)));
  link.download = file;
  link.click();
}

element("export-queries").onclick = () => download("queries.jsonl", judged().map((number) => cases[number].query));
element("export-qrels").onclick = () =>
  download(
    "qrels.jsonl",
    judged().flatMap((number) =>
      [...new Set(idsOf(number))].map((id) => ({
        query_id: cases[number].query.id,
        doc_id: id,
        relevance: Number(state.marks[number].includes(id)),
      })),
    ),
  );

if (cases.length) {
  const actions = { back: () => move(-1), skip: () => move(1), done: finish, whole: toggleFullText };
  for (const [id, action] of Object.entries(actions)) element(id).onclick = action;
  for (const number of cases.keys()) rowsOf(number).forEach((row, position) => (row.onclick = () => toggle(position)));
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
    const key = event.key.toLowerCase();
    // Enter presses any other button that has the focus. A row that was clicked must not be toggled again by it.
    if (key === "enter" && event.target.matches("button:not(.row)")) return;
    const position = rowsOf(state.place).findIndex((row) => row.getAttribute("aria-keyshortcuts") === key);
    const action = { enter: finish, arrowleft: actions.back, arrowright: actions.skip, f: toggleFullText }[key];
    if (position < 0 && !action) return;
    event.preventDefault();
    position < 0 ? action() : toggle(position);
  });
  // Another tab with the same page must not overwrite this one's marks with older ones.
  addEventListener("storage", () => (load(), show()));
}
load();
show();
