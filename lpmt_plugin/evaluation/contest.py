"""How ``tune`` decides among settings, so that neither chance nor unjudged rows decide for it."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from lpmt_plugin.build.blend_choice import DEPTH, choose
from lpmt_plugin.evaluation.results import MethodResult
from lpmt_plugin.runtime.executor import Executor
from lpmt_plugin.settings import BuildSettings, QuerySettings
from lpmt_plugin.trials.bounds import FEWEST_FOR_A_VERDICT, Bounds
from lpmt_plugin.trials.measures import Objective
from lpmt_plugin.trials.running import Ranker, Scores, run
from lpmt_plugin.trials.trial import Trial

Setting: TypeAlias = tuple[BuildSettings, QuerySettings]


class Decision(NamedTuple):
    chosen: Setting | None
    """None turns reranking off."""
    verdict: str
    methods: dict[str, MethodResult]


@dataclass(frozen=True)
class Contest:
    """``usual`` is the index's own setting among the ``options``; with the default blend, unless it ``is_on``."""

    trial: Trial
    plain: Ranker
    options: dict[Setting, Ranker]
    usual: Setting
    is_on: bool
    objective: Objective
    executor: Executor

    def decide(self) -> Decision:
        total = len(self.trial.queries)
        choosing = range(total // 2)
        held_back = range(total // 2, total)
        if self.trial.judged_depth is None:
            chosen = choose(self.trial, self.plain, self.options, choosing, self.objective, self.executor)
        else:
            chosen = self._provably_best(choosing)
        if chosen is None:
            return self._on_the_usual_setting()
        scores = self._scores([chosen], held_back)
        methods = self._methods(scores, chosen, held_back)
        if self.trial.judged_depth is None:
            loses = self.objective.loses(methods["tuned"].gains)
        else:
            loses = any(bounds.least.mean < 0 for bounds in self._against_rivals(scores, chosen))
        if loses:
            return self._on_the_usual_setting()
        figures = methods["tuned"].headline(self.objective.measures)
        return Decision(
            chosen, f"Reranking is on. On {len(held_back):,} queries held back: {figures}.", methods
        )

    def _provably_best(self, queries: range) -> Setting | None:
        """The best of the options that clearly beat their rivals even if every unjudged row is against them."""
        if len(queries) < FEWEST_FOR_A_VERDICT:
            return None
        scores = self._scores(list(self.options), queries)
        least = {}
        for option in self.options:
            against = self._against_rivals(scores, option)
            if all(bounds.least.low > 0 for bounds in against):
                least[option] = against[0].least.mean
        return max(least, key=least.__getitem__, default=None)

    def _against_rivals(self, scores: dict[Setting | None, Scores], option: Setting) -> list[Bounds]:
        """Against plain search, and against the setting that it would replace, which may have more unjudged rows."""
        rivals = [None, self.usual] if self.is_on else [None]
        return [Bounds.of(scores[option].tops, scores[rival].tops) for rival in rivals]

    def _on_the_usual_setting(self) -> Decision:
        """These queries did not pick it, so all of them can test it, as in ``evaluate``."""
        queries = range(len(self.trial.queries))
        scores = self._scores([self.usual], queries)
        usual = self._methods(scores, self.usual, queries)["tuned"]
        figures = f"On all {len(queries):,} queries: {usual.headline(self.objective.measures)}."
        helps = self._helps(usual)
        if helps is None:
            chosen = self.usual if self.is_on else None
            verdict = (
                f"The judgements are too few to change a setting, so reranking stays {'on' if chosen else 'off'}. "
                f"{figures} Judge more with `lpmt compare`."
            )
            if usual.unjudged:
                verdict += " If the qrels do list every relevant row, say so with `--complete-qrels`."
        elif helps:
            chosen = self.usual
            verdict = f"Reranking is on, and no other setting proved better. {figures}"
        else:
            chosen = None
            verdict = "No setting clearly helped without a loss, so reranking is off."
        return Decision(chosen, verdict, self._methods(scores, chosen, queries))

    def _helps(self, result: MethodResult) -> bool | None:
        """None if unjudged rows may be why no gain shows."""
        if self.trial.judged_depth is not None:
            return result.outcome == "helps" if result.outcome in ("helps", "hurts") else None
        if self.objective.is_met(result.gains):
            return True
        clearly_loses = any(result.gains[name].high < 0 for name in self.objective.measures)
        return None if self.trial.has_unjudged_rows and not clearly_loses else False

    def _scores(self, options: list[Setting], queries: range) -> dict[Setting | None, Scores]:
        """Those of plain search, under None; of the usual setting; and of the options."""
        rankers: dict[Setting | None, Ranker] = {None: self.plain}
        rankers.update({option: self.options[option] for option in (self.usual, *options)})
        return run(self.trial, rankers, queries, self.trial.judged_depth or DEPTH, self.executor)

    def _methods(
        self, scores: dict[Setting | None, Scores], chosen: Setting | None, queries: range
    ) -> dict[str, MethodResult]:
        return {
            "plain": MethodResult.of(self.trial, scores[None], None, first_query=queries.start),
            "tuned": MethodResult.of(self.trial, scores[chosen], scores[None], first_query=queries.start),
        }
