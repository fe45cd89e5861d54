"""Samplers that evaluate a whole population at once: IISGA and its relatives.

Start at `iisga`, which is the algorithm, and `methods`, which is how `sample` calls it. The words
are those of Neal et al. (2019):

member
    One point, with its log prior and log likelihood. Arrays of points have shape
    (dimensions, members), on the model's unconstrained scale.
chain
    One population, independent of the others, with a `Breeder` of its own.
inflation
    1 / β, where the population samples prior × likelihood^β.
founders
    The first generation, which is drawn from the prior.
R
    The number of importance weights over their effective sample size.
"""
