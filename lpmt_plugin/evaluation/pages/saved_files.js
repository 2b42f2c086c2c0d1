// Saves the judged queries and their qrels as JSON Lines, and loads such files.

function download(file, records) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(records.map((record) => `${JSON.stringify(record)}\n`)));
  link.download = file;
  link.click();
}

function saveQueries() {
  download("queries.jsonl", cases.filter(isJudged).map((item) => item.query));
}

// A row that was shown and not marked gets the grade 0, which tells it from a row that nobody saw.
function saveQrels() {
  const qrelsOf = (item) =>
    shownIds(item).map((id) => ({ query_id: item.query.id, doc_id: id, relevance: Number(isMarked(item, id)) }));
  download("qrels.jsonl", cases.filter(isJudged).flatMap(qrelsOf));
}

const isId = (value) => typeof value === "string" || Number.isSafeInteger(value);
const isQuery = (record) => isId(record?.id) && Array.isArray(record.vector);
const isQrel = (record) => isId(record?.query_id) && isId(record.doc_id) && Number.isFinite(record.relevance);

async function readRecords(file) {
  const records = [];
  for (const [index, line] of (await file.text()).split("\n").entries()) {
    if (!line.trim()) continue;
    const place = `Line ${index + 1} of ${file.name}`;
    try {
      records.push(JSON.parse(line));
    } catch {
      throw new Error(`${place} is not valid JSON.`);
    }
    if (!isQuery(records.at(-1)) && !isQrel(records.at(-1))) {
      throw new Error(`${place} is neither a query (id, vector) nor a judgement (query_id, doc_id, relevance).`);
    }
  }
  return records;
}

// Queries that have no ids of their own are numbered, so an id may name another query once their file has changed.
// Where the saved query is at hand, its text and its vector decide.
function caseOf(id, savedQuery) {
  const hasId = ({ query }) => query.id === id;
  if (!savedQuery) return cases.find(hasId);
  const hasVector = ({ query }) =>
    query.vector.length === savedQuery.vector.length &&
    query.vector.every((value, axis) => Math.abs(value - savedQuery.vector[axis]) < 1e-6);
  const withText = cases.filter(({ query }) => (query.text || "") === (savedQuery.text || ""));
  const withVector = withText.filter(hasVector);
  // A text that is embedded again may get a slightly different vector.
  return withVector.find(hasId) ?? withVector[0] ?? (savedQuery.text ? withText.find(hasId) : undefined);
}

// The two files may be chosen one after the other.
const savedQueries = new Map();

// Takes the marks from the files, and returns a sentence on what happened. A fault in any file changes nothing.
async function loadFiles(files) {
  const records = (await Promise.all(files.map(readRecords))).flat();
  for (const query of records.filter(isQuery)) savedQueries.set(String(query.id), query);
  const qrels = Map.groupBy(records.filter(isQrel), (qrel) => String(qrel.query_id));
  if (!qrels.size) return "That holds no marks. They are in qrels.jsonl.";
  let loaded = 0;
  let changed = 0;
  for (const [queryId, own] of qrels) {
    const item = caseOf(queryId, savedQueries.get(queryId));
    const grades = new Map(own.map((qrel) => [String(qrel.doc_id), qrel.relevance > 0]));
    const ids = item ? shownIds(item).filter((id) => grades.has(id)) : [];
    if (!ids.length) continue;
    loaded += 1;
    changed += ids.filter((id) => isRowJudged(item, id) && isMarked(item, id) !== grades.get(id)).length;
    for (const id of ids) mark(item, id, grades.get(id));
    judge(item, ids);
  }
  const sentences = [`Queries whose marks were loaded: ${loaded}.`];
  if (changed) sentences.push(`Marks of yours that the file changed: ${changed}.`);
  if (loaded < qrels.size) sentences.push(`Queries that are not on this page, and will not be in the files that it saves: ${qrels.size - loaded}.`);
  return sentences.join(" ");
}
