// What a person has marked and judged, and where the browser keeps it.
"use strict";

// Ids are strings throughout, since JavaScript would round a large integer.
const comparison = JSON.parse(document.getElementById("comparison").textContent);
const { cases } = comparison;

// Each query has an entry of its own, under a digest of its contents, and an entry names rows by theirs. So any
// page that shows the same query and rows finds the marks, and a page about other rows with the same ids does not.
const entries = new Map();
const entryName = (item) => `lpmt-query-${item.digest}`;
let isStorageWorking = true;

function recall(name) {
  try {
    return JSON.parse(localStorage.getItem(name));
  } catch {
    isStorageWorking = false;
    return null;
  }
}

function remember(name, value) {
  try {
    localStorage.setItem(name, JSON.stringify(value));
  } catch {
    isStorageWorking = false;
  }
}

function recallGrades() {
  for (const item of cases) {
    const saved = recall(entryName(item));
    // The grade of a judged row is 1 if it is among the marked rows, and otherwise 0.
    if (saved || !entries.has(item.digest)) {
      entries.set(item.digest, { marked: new Set(saved?.marked), judged: new Set(saved?.judged) });
    }
  }
}

function rememberGrades(item) {
  const { marked, judged } = entries.get(item.digest);
  remember(entryName(item), { marked: [...marked], judged: [...judged] });
}

const rowDigests = new Map(comparison.rows);
const shownIds = (item) => [...new Set(item.sides.flat())];
const isMarked = (item, id) => entries.get(item.digest).marked.has(rowDigests.get(id));
const isRowJudged = (item, id) => entries.get(item.digest).judged.has(rowDigests.get(id));
const markedIds = (item) => shownIds(item).filter((id) => isMarked(item, id));
const isJudged = (item) => shownIds(item).every((id) => isRowJudged(item, id));

function mark(item, id, isRelevant) {
  const { marked } = entries.get(item.digest);
  if (isRelevant) marked.add(rowDigests.get(id));
  else marked.delete(rowDigests.get(id));
  rememberGrades(item);
}

function judge(item, ids) {
  for (const id of ids) entries.get(item.digest).judged.add(rowDigests.get(id));
  rememberGrades(item);
}
