"""Line sampling, for probabilities far into the tails.

Inputs are independent standard-normal scores. Parallel lines run along the direction in which a
function of them changes most, and the normal density is integrated exactly along each. Only the
slight differences between lines are left to chance, whatever the dimension. See Koutsourelakis,
Pradlwarter and Schuëller, Probabilistic Engineering Mechanics 19 (2004) 409.

`frame` lays the lines out. There are two ways to integrate along them:

- `distribution`, with `lines` and `histograms`, evaluates each line on a fine grid. That gives
  every integral over the values of one function.
- `exceedance` finds only where each line crosses zero. That gives one tail of each of hundreds of
  functions, for a small share of the evaluations.

`modes` finds every direction in which a function can fail, and `tail` integrates one function's
failures about those, whatever their shape.
"""
