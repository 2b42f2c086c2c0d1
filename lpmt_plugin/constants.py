"""The constants of the "merged" ranking, each with its reason. docs/lpmt.md has the formulas that they appear in.

They are one setting for all data. They are compiled into the kernels, so a change here compiles those again.
"""

# The graph

PAIRED_NEIGHBORS = 4
"""The whitening learns from a row's differences from this many nearest rows. Farther ones differ in subject too."""

ONE_WAY_AFFINITY = 0.1
"""An edge keeps this share of its weight if only one end lists the other, since such edges often cross classes."""

SPREAD_NEIGHBORS = 10
"""A row's spread h is taken over this many nearest rows, as in CSLS (Conneau et al. 2018)."""

# The walk

HOP_EXPONENT_SCALE = 7.3
"""The hop exponent is p = 7.3/√D. The thinner the manifold, the likelier a long hop is to leave it."""

HOP_EXPONENT_RANGE = (1.5, 6.0)
"""Near p = 1 one long hop costs no more than many short ones, and above 6 only a chain's longest hop counts."""

EXPANSION_DIMENSION = 11
"""The expanded query has the weight w = (D/11)². The higher the dimension, the sooner a chain drifts."""

MOST_EXPANSION_WEIGHT = 8.0
"""The walk must still have a say where the estimate of D is very high."""

# The group order

EXPANSION_NODES = 48
"""The query is expanded by the walk's first nodes. There are enough of them to outvote a few wrong ones."""

MOST_NODES_PER_RANK = 3.0
"""The walk runs at most this many nodes ahead for each rank, so that a deep page costs little more than the walk."""

SETTLED_AT_ONCE = 8
"""The walk settles this many nodes before it measures any, so that their vectors arrive from memory meanwhile."""

SCALE_RANK = 16
"""Each cost is divided by its 16th smallest value for the query, so that costs in different units can be added."""

# The match order

WHITENED_SHARE = 2 / 3
"""The whitened distance's share of a match's cost. The plain one guards against a whitening that damps too much."""

HUB_DISCOUNT = 0.25
"""A row's spread counts in its favour by this much, because a row in a crowd is near many queries by chance."""

SHARED_DISCOUNT = 0.15
"""A seed's distance from the other seeds counts in its favour, because what they all share picks none of them."""

SHARPNESS = 4.0
"""The softmax's factor. With it, only a seed that stands out from the others can outweigh the group order."""

# Certain matches

COPY_RATIO = 0.1
"""A row that is this much nearer than the next is a copy of the query, whatever the difference looks like."""

FAR_RATIO = 2.0
"""If the seeds are this many times farther from the query than from their neighbours, the graph says nothing of it."""

NOISE_DEVIATIONS = 4
"""A difference counts as noise up to this many standard deviations, so that true noise is almost never missed."""

MOST_NOISY_ROWS = 0.1
"""At most this share of the rows may look like noisy copies of their nearest, or real queries would look so too."""

NOISE_REACH = 32
"""Under noise in d dimensions, a row beyond d₁²·(1 + 32/d) is e¹⁶ times less likely a source than the nearest."""

# The merge

GROUP_WEIGHTS = {"answer": 0.0, "balanced": 0.2, "similar": 1.0}
"""γ for each goal. At 0.2, a seed with a chance of one in five is worth as much as the group order's first row."""

HALVING_RANK = 15.0
"""The group order's merit has fallen by half at this rank, so that its first page counts almost equally."""

MERGED_RANKS = 24
"""This many ranks of the group order are worked out before any row is released. The walk can then stop early."""
