// The verdict on the judged queries: the mean gain in nDCG@k, with a paired t interval.

const FEWEST_FOR_A_VERDICT = 10;

// The reranked side's nDCG@k less the plain side's. The ideal ranking starts with all the marked rows.
function gain(item) {
  const marks = markedIds(item);
  if (!marks.length) return 0;
  const discounted = (ids) => ids.reduce((sum, id, rank) => sum + marks.includes(id) / Math.log2(rank + 2), 0);
  const difference = discounted(item.sides[item.reranked]) - discounted(item.sides[1 - item.reranked]);
  return difference / discounted(marks.slice(0, comparison.k));
}

function verdict() {
  const { k, unchanged, quantiles } = comparison;
  const total = unchanged + cases.length;
  const same = `${unchanged} of ${total} queries were unchanged in their top ${k}.`;
  const gains = cases.filter(isJudged).map(gain);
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
    `nDCG@${k} is a score out of 100 for the top ${k}. It is higher when more of the relevant rows come first.`,
  ].join("\n");
}
