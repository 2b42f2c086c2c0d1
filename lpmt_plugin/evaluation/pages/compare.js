// Shows one query at a time, and takes a person's clicks and keys.

const DOUBLE_CLICK_MS = 400;
const sections = [...document.querySelectorAll("section")];
const element = (id) => document.getElementById(id);

let place = 0;
// A verdict that moved with each judgement would give away which side is which, so every step hides it again.
let isVerdictShown = !cases.length;
// The rows whose upper edge, and those whose lower edge, has been on the screen since this query was opened.
const seen = { top: new Set(), bottom: new Set() };
// When Done was last clicked, unless there has been other input since.
let doneClickedAt = -Infinity;

const firstUnjudged = () => cases.findIndex((item) => !isJudged(item));
const rows = () => [...sections[place].querySelectorAll(".row")];
const queryBox = () => sections[place].querySelector(".query");
const focusQuery = () => queryBox().focus({ preventScroll: true });

// The part of the window that neither the query nor the bar of buttons covers.
function clearArea() {
  return {
    top: Math.max(queryBox().getBoundingClientRect().bottom, 0),
    bottom: Math.min(document.querySelector("nav").getBoundingClientRect().top, innerHeight),
  };
}

function unseenRows() {
  if (isJudged(cases[place])) return [];
  return rows().filter((row) => !seen.top.has(row) || !seen.bottom.has(row));
}

function noteSeenRows() {
  // Until the images have loaded, the rows are shorter than they will be.
  if (document.readyState !== "complete") return;
  const area = clearArea();
  for (const row of rows()) {
    for (const edge of ["top", "bottom"]) {
      const height = row.getBoundingClientRect()[edge];
      if (area.top - 1 <= height && height <= area.bottom + 1) seen[edge].add(row);
    }
  }
  const count = unseenRows().length;
  element("unseen").hidden = !count;
  element("unseen").textContent = `${count} more ${count === 1 ? "row" : "rows"} to see. Scroll, or press Enter.`;
}

// Brings a row to the top of the clear area. If the row is taller than that, it goes on by a screenful.
function scrollToUnseen(row) {
  const area = clearArea();
  const box = row.getBoundingClientRect();
  // The query moves up until it sticks to the top of the window, and so makes room.
  const distance = box.top - queryBox().offsetHeight - 8;
  if (!seen.top.has(row) || box.bottom < area.top || distance > 1) scrollBy(0, distance);
  else scrollBy(0, 0.9 * (area.bottom - area.top));
  noteSeenRows();
}

function progress() {
  const judged = cases.filter(isJudged).length;
  const begun = cases.filter((item) => item !== cases[place] && !isJudged(item) && markedIds(item).length).length;
  const sentences = [`Query ${place + 1} of ${cases.length}${isJudged(cases[place]) ? " ✓" : ""}.`];
  sentences.push(judged === cases.length ? "All are judged." : `${judged} judged.`);
  if (begun) sentences.push(`${begun} with marks, but not Done.`);
  return sentences.join(" ");
}

function show() {
  element("verdict").textContent = isVerdictShown ? verdict() : "";
  element("verdict").hidden = !isVerdictShown;
  element("warning").hidden = isStorageWorking;
  for (const id of ["export-queries", "export-qrels"]) element(id).disabled = !cases.some(isJudged);
  if (!cases.length) return;
  const ids = cases[place].sides.flat();
  sections.forEach((section, number) => (section.hidden = number !== place));
  rows().forEach((row, position) => row.setAttribute("aria-pressed", isMarked(cases[place], ids[position])));
  element("place").textContent = progress();
  element("back").disabled = place === 0;
  element("skip").disabled = place === cases.length - 1;
  noteSeenRows();
}

function showVerdict() {
  isVerdictShown = true;
  show();
  element("verdict").scrollIntoView({ block: "center" });
}

function toggle(position) {
  const id = cases[place].sides.flat()[position];
  mark(cases[place], id, !isMarked(cases[place], id));
  isVerdictShown = false;
  show();
}

function toggleByKey(position) {
  const area = clearArea();
  const box = rows()[position].getBoundingClientRect();
  if (box.bottom < area.top || box.top > area.bottom) rows()[position].scrollIntoView({ block: "center" });
  toggle(position);
}

function goTo(number) {
  if (number < 0 || number >= cases.length) return;
  place = number;
  remember(comparison.name, place);
  isVerdictShown = false;
  show();
  focusQuery();
  sections[place].scrollIntoView();
  // What showed before the scroll was never painted, so it does not count as seen.
  seen.top.clear();
  seen.bottom.clear();
  noteSeenRows();
}

function finish() {
  noteSeenRows();
  const [unseen] = unseenRows();
  if (unseen) return scrollToUnseen(unseen);
  const wasComplete = cases.every(isJudged);
  judge(cases[place], shownIds(cases[place]));
  const isLast = place === cases.length - 1;
  if (cases.every(isJudged) && (isLast || !wasComplete)) showVerdict();
  else goTo(isLast ? firstUnjudged() : place + 1);
}

// The second click of a double click would judge a query that nobody has read. A touch screen may not count its
// taps in event.detail, so the time is checked too. That count is 0 when a key pressed the button.
function finishByClick(event) {
  if (event.detail === 0) return finish();
  const isSecondClick = event.detail > 1 || event.timeStamp - doneClickedAt < DOUBLE_CLICK_MS;
  doneClickedAt = event.timeStamp;
  if (!isSecondClick) finish();
}

function toggleFullText() {
  element("whole").setAttribute("aria-pressed", document.body.classList.toggle("whole"));
  noteSeenRows();
}

async function loadChosenFiles() {
  const files = [...element("files").files];
  // Otherwise choosing the same files again would not be a change.
  element("files").value = "";
  const message = await loadFiles(files).catch((error) => `Nothing was loaded. ${error.message}`);
  element("loaded").textContent = message;
  element("loaded").hidden = false;
  goTo(Math.max(firstUnjudged(), 0));
  element("loaded").scrollIntoView({ block: "center" });
}

// A key counts as the Latin letter or digit that it types. If it types neither, as on the digit row of an AZERTY
// keyboard or with an Arabic layout, it counts as the one that a US keyboard has in its place.
function shortcutOf(event) {
  const byPlace = /^(?:Digit|Key)(.)$/.exec(event.code);
  return (byPlace && !/^[a-z0-9]$/i.test(event.key) ? byPlace[1] : event.key).toLowerCase();
}

const goBack = () => goTo(place - 1);
const goOn = () => goTo(place + 1);

function handleKey(event) {
  doneClickedAt = -Infinity;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const key = shortcutOf(event);
  // Enter presses a button that was reached with Tab. On a row it means Done, and Space marks the row.
  if (key === "enter" && event.target.matches("button:not(.row, #done)")) return;
  const position = rows().findIndex((row) => row.getAttribute("aria-keyshortcuts") === key);
  const action = { enter: finish, arrowleft: goBack, arrowright: goOn, f: toggleFullText }[key];
  if (position < 0 && !action) return;
  event.preventDefault();
  if (event.repeat) return;
  if (action) action();
  else toggleByKey(position);
}

function handleClick(event) {
  const button = event.target.closest("button");
  if (button?.id !== "done") doneClickedAt = -Infinity;
  if (button?.matches(".row")) toggle(rows().indexOf(button));
  // A clicked button would keep the focus, and the next Enter would press it again.
  else if (button && event.detail > 0) focusQuery();
}

function start() {
  const actions = {
    back: goBack,
    skip: goOn,
    done: finishByClick,
    whole: toggleFullText,
    reveal: showVerdict,
    "export-queries": saveQueries,
    "export-qrels": saveQrels,
    load: () => element("files").click(),
  };
  for (const [id, action] of Object.entries(actions)) element(id).onclick = action;
  element("files").onchange = loadChosenFiles;
  document.addEventListener("keydown", handleKey);
  document.addEventListener("click", handleClick);
  for (const name of ["load", "scroll", "resize"]) addEventListener(name, noteSeenRows);
  // Another tab must not overwrite this one's marks with older ones, or the other way round.
  addEventListener("storage", () => {
    recallGrades();
    show();
  });
  recallGrades();
  place = recall(comparison.name) ?? Math.max(firstUnjudged(), 0);
}

if (cases.length) start();
show();
