"""The main hand-set numbers of the search. docs/benchmarks.md has what each rule is worth."""

# One split
SMALLEST_SPLIT, SMALLEST_POPULATION = 30, 8
MOST_POPULATIONS = 800
MOST_CELLS_FITTED = 8_000
"""A larger group is split by what is learned on evenly spaced cells of it."""
OVERDISPERSED = 4.5
"""Standard errors above the trend of dispersion against abundance."""
FEWEST_GENES, MOST_GENES, MOST_PEAKS = 300, 600, 10_000
"""Between the first two, twice the over-dispersed genes are taken. Values of 0 and 1 have no dispersion to go by."""
SCALING = 0.25
"""Each gene is divided by this power of its variance."""
ABOVE_NOISE, MOST_COMPONENTS = 1.07, 60
N_NEIGHBORS = 10

# Joining
LEAST_SEPARATION = 7.0
"""The d'^2, summed over the genes, that keeps two communities apart. `resolution` divides it."""
CHANCE = 12
"""Squared standard errors that a gene's difference may owe to chance. Among thousands, few have more."""
SLIGHT_CHANGE = 0.1
"""By this share a doublet's level may differ from the mixture's for nothing."""
MIXED = 0.2
"""The most that a mixture of two populations may miss a doublet by, against what the nearer one alone misses."""

# Programmes
FEWEST_GROUPS, CELLS_A_GROUP, AXES_A_GROUP = 5, 100, 6
"""A programme is among this many leading axes of groups of this size, if there are so many groups."""
RECURS = 0.4
"""In this share of those groups."""
FOLLOWS = 0.03
"""A gene belongs to the programmes if they explain this share of its variance inside the groups."""

# Signatures
SELDOM, TOGETHER = 0.015, 0.45
"""The genes of a signature are each on in at most this share of the cells, with this cosine between any linked two."""

# Sampling
SAMPLE_PILOTS, MOST_SAMPLE_ENTRIES = 1.5, 40_000_000
FIRST_LEAVES = 100
"""The pilot's tree only has to show which cells fit none of its leaves."""
LEAST_SURPRISE, MOST_SURPRISE = 6.0, 40.0
"""The part of one gene's deviance that counts towards a cell's surprise."""
