"""The two sets of settings: those that shape a build, and those that any query may change."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self, TypeAlias, TypeVar, get_args

from lpmt_plugin.errors import InputError
from lpmt_plugin.limits import checked_count, checked_number

CodecName: TypeAlias = Literal["float32", "int8"]
Goal: TypeAlias = Literal["balanced", "answer", "similar"]
Ranking: TypeAlias = Literal["merged", "walk"]
Solver: TypeAlias = Literal["relaxed", "exact"]


def _check_choices(settings: object, **kinds: Any) -> None:
    for name, kind in kinds.items():
        value, (*others, last) = getattr(settings, name), get_args(kind)
        if not isinstance(value, str) or value not in get_args(kind):
            raise InputError(f"{name} must be {', '.join(map(repr, others))} or {last!r}; got {value!r}.")


def _check_counts(settings: object, **ranges: tuple[int, int]) -> None:
    for name, (low, high) in ranges.items():
        object.__setattr__(settings, name, checked_count(name, getattr(settings, name), low, high))


def _check_numbers(settings: object, **ranges: tuple[float, float]) -> None:
    for name, (low, high) in ranges.items():
        object.__setattr__(settings, name, checked_number(name, getattr(settings, name), low, high))


@dataclass(frozen=True, kw_only=True)
class BuildSettings:
    """What shapes the index. Changing one takes a ``reindex``. The symbols are those of docs/lpmt.md.

    Attributes:
        ranking: "merged" merges an order for close matches with an order for groups of similar rows. "walk" ranks
            by the walk alone, as the published method and index format 1 do.
        graph_neighbors: k, the neighbours in the middle of the three affinity graphs.
        region_neighbors: k₁, the neighbours kept for each row; its local region lies among them.
        smoothing_size: k₂, the rows whose distributions are averaged into a state, the row itself included.
        reciprocal_weight: κ, the extra weight of a reciprocal neighbour in that average.
        diffusion_strength: α, how far similarity spreads.
        diffusion_rounds: how often the graph weights β are learned anew.
        diffusion_steps: updates of F in a round.
        state_size: s, the entries kept in a state.
        links: ℓ, the transitions out of a row.
        transport: the solver for W₁, a fast lower bound or the exact value.
        whitening_rank: how many directions in which close neighbours differ are damped; 0 for none.
        whitening_rounds: how often the "merged" ranking learns those directions, each time from better neighbours.
        direct_weight: the share of the rows' own distance in a link's cost.
        one_way_penalty: the factor on the cost of a link that only one of its ends asked for.
        codec: how the index stores its copy of the vectors. "int8" takes a quarter of the space.
    """

    ranking: Ranking = "merged"
    graph_neighbors: int = 6
    region_neighbors: int = 16
    smoothing_size: int = 4
    reciprocal_weight: float = 2.0
    diffusion_strength: float = 0.8
    diffusion_rounds: int = 2
    diffusion_steps: int = 4
    state_size: int = 16
    links: int = 10
    transport: Solver = "relaxed"
    whitening_rank: int = 64
    whitening_rounds: int = 2
    direct_weight: float = 0.3
    one_way_penalty: float = 1.2
    codec: CodecName = "float32"

    def __post_init__(self) -> None:
        _check_counts(self, region_neighbors=(2, 256), state_size=(1, 256), whitening_rank=(0, 256))
        _check_counts(self, diffusion_rounds=(1, 100), diffusion_steps=(0, 1000), whitening_rounds=(1, 10))
        _check_counts(self, graph_neighbors=(1, 256), smoothing_size=(1, 256), links=(1, 256))
        for name in ("graph_neighbors", "smoothing_size", "links"):
            if getattr(self, name) > self.region_neighbors:
                raise InputError(
                    f"{name} ({getattr(self, name)}) cannot exceed region_neighbors "
                    f"({self.region_neighbors}). Lower the one or raise the other."
                )
        _check_numbers(self, reciprocal_weight=(0, 100), diffusion_strength=(0, 0.999))
        _check_numbers(self, direct_weight=(0, 1), one_way_penalty=(1, 100))
        _check_choices(self, ranking=Ranking, transport=Solver, codec=CodecName)

    @property
    def searched_neighbors(self) -> int:
        """How many neighbours a row or a query finds by plain distance. Whitening then picks k₁ of them."""
        return self.region_neighbors + (8 if self.ranking == "merged" else 0)

    @property
    def search_breadth(self) -> int:
        """How many of the nearest nodes have their lists read, in the search for neighbours by whitened distance."""
        return self.region_neighbors if self.ranking == "merged" else 0

    @classmethod
    def published(cls) -> Self:
        """LPMT as published (Luo et al. 2025): whole states, and a link costs the exact W₁ alone."""
        return cls(
            ranking="walk",
            diffusion_rounds=3,
            diffusion_steps=8,
            transport="exact",
            state_size=68,
            whitening_rank=0,
            direct_weight=0,
            one_way_penalty=1,
        )

    def rebuilt(self) -> Self:
        """These settings after a rebuild, which drops the "walk" ranking unless the user asked for it.

        An index that has it from the first release has neither today's default rank nor the published link cost.
        """
        was_asked_for = self.whitening_rank == BuildSettings.whitening_rank or self.direct_weight == 0
        if self.ranking != "walk" or was_asked_for:
            return self
        rank = BuildSettings.whitening_rank if self.whitening_rank == 16 else self.whitening_rank
        return replace(self, ranking=BuildSettings.ranking, whitening_rank=rank)

    def at_scale(self, scale: float) -> Self:
        """These settings with the neighbourhood sizes at ``scale`` times their defaults."""
        default = BuildSettings()
        region = max(2, round(default.region_neighbors * scale))
        return replace(
            self,
            region_neighbors=region,
            graph_neighbors=max(1, round(default.graph_neighbors * scale)),
            smoothing_size=min(region, max(2, round(default.smoothing_size * scale**0.5))),
            links=min(region, default.links),
        )


@dataclass(frozen=True, kw_only=True)
class QuerySettings:
    """What a query may change, with no rebuild.

    Attributes:
        goal: "answer" if a query has one right row, "similar" if it has many, and "balanced" if that is unknown.
        expansion_weight: w, the weight of the expanded query in the group order. None takes it from the
            collection's intrinsic dimension.
        hop_exponent: p, the exponent on each hop's cost. None takes it from the collection's intrinsic
            dimension.
        plain_weight: θ, the share of the plain distance in the score. 1 gives plain order.
        keyword_weight: the weight of the keywords in a hybrid search. 0 gives the order by vectors, and 1 that by
            BM25. None works it out for each query, and usually gives about 0.5.
        guard: whether a row that stands out as a match keeps its place.
        candidates: how many rows are considered at first: by a search of the store, and by boosts, diversity and
            every other signal. A value below 40 counts as 40.
        walk_budget: when given candidates are reordered, the rows that the walk may visit for each of them.
        scan_share: the share of time that a ``Searcher`` may spend scanning a store that keeps no record of its
            changes. With 0, new rows of such a store keep their plain places until the next ``reindex``.
    """

    goal: Goal = "balanced"
    expansion_weight: float | None = None
    hop_exponent: float | None = None
    plain_weight: float = 0.1
    keyword_weight: float | None = None
    guard: bool = True
    candidates: int = 20
    walk_budget: int = 2
    scan_share: float = 0.1

    def __post_init__(self) -> None:
        _check_choices(self, goal=Goal)
        if self.expansion_weight is not None:
            _check_numbers(self, expansion_weight=(0, 100))
        if self.hop_exponent is not None:
            _check_numbers(self, hop_exponent=(1, 8))
        if self.keyword_weight is not None:
            _check_numbers(self, keyword_weight=(0, 1))
        _check_numbers(self, plain_weight=(0, 1), scan_share=(0, 1))
        _check_counts(self, candidates=(1, 10_000), walk_budget=(1, 1_000_000))
        if not isinstance(self.guard, bool):
            raise InputError(f"guard must be true or false; got {self.guard!r}.")

    @classmethod
    def published(cls) -> Self:
        """LPMT as published: hop costs are simply added, and there is no guard."""
        return cls(hop_exponent=1, plain_weight=0.5, guard=False)


def check_kinds(settings: object, query_settings: object) -> None:
    """Refuse anything but a ``BuildSettings`` and a ``QuerySettings``, or None, in that order."""
    for value, kind in ((settings, BuildSettings), (query_settings, QuerySettings)):
        if value is not None and not isinstance(value, kind):
            raise InputError(f"Expected a {kind.__name__}(...) here; got {type(value).__name__}.")


def check_together(settings: BuildSettings, query_settings: QuerySettings) -> None:
    """Refuse query settings that the index's ranking cannot honour."""
    if settings.ranking == "walk" and (query_settings.goal, query_settings.expansion_weight) != (
        "balanced",
        None,
    ):
        raise InputError(
            'goal and expansion_weight need the "merged" ranking, but the "walk" ranking is in use. '
            "For an existing index, run `lpmt reindex --rebuild --set ranking=merged`."
        )


Settings = TypeVar("Settings", BuildSettings, QuerySettings)


def updated(current: Settings, wanted: Settings | Mapping[str, Any] | None) -> Settings:
    """``wanted`` if it is whole, and otherwise ``current`` with the values that ``wanted`` names."""
    if isinstance(wanted, type(current)):
        return wanted
    if wanted is None:
        return current
    kind, known = type(current).__name__, [field.name for field in fields(current)]
    if not isinstance(wanted, Mapping):
        raise InputError(f"Expected a {kind}(...) or a dict of its fields here; got {type(wanted).__name__}.")
    if unknown := [name for name in wanted if name not in known]:
        raise InputError(f"{kind} has no field {unknown[0]!r}. It has: {', '.join(known)}.")
    return replace(current, **wanted)
