"""The report's words for a reader who knows neither the methods nor the measures."""

METHODS = {
    "plain": "The rows whose vectors are nearest to the query's. This is what the database returns by itself.",
    "bm25": "A search by keywords: the rows that have the query's words, of which the rare ones count most.",
    "fusion": "The usual hybrid search: the scores of plain search and of BM25, scaled to one range and averaged.",
    "vectors": "LPMT with no help from keywords, from judged queries or from a second-stage scorer.",
    "lpmt": (
        "Reranking: it reorders the results, and moves up rows that are linked to the query by a chain of "
        "similar rows. It needs no labels. The name stands for Locality Preserving Markovian Transition."
    ),
    "ilia": (
        "A search among vectors that were transformed, by a model learned from your labels, so that rows with "
        "the same labels lie closer together. Your stored vectors are not changed."
    ),
    "ilia+lpmt": "ILIA's search, and then LPMT's reranking.",
}

ANSWERS = {
    "helps": "Yes. {best} gives better results than plain search, by more than chance would explain.",
    "undecided": "Too little has been judged to tell.",
    "no clear difference": "Not clearly. The difference on these queries could be chance.",
    "mixed": "Only in part. The results are better by one measure, and worse by another.",
    "hurts": "No. Plain search gives better results, by more than chance would explain.",
}
"""By outcome. The report gives the first that any method has."""

_MEASURES = {
    "mAP": "Mean average precision: how near the top all the relevant rows are.",
    "nDCG": "How close {rows} is to the best possible. Earlier rows count more.",
    "P": "Precision: the share of {rows} that is relevant.",
    "R": "Recall: the share of all relevant rows that is in {rows}.",
    "hit": "The share of queries with a relevant row in {rows}.",
}


def meaning(measure: str) -> str:
    """A sentence on a measure such as ``nDCG@10``."""
    if measure in ("P@1", "hit@1"):
        return "The share of queries whose first row is relevant."
    kind, _, depth = measure.partition("@")
    return _MEASURES[kind].format(rows=f"the top {depth}")
