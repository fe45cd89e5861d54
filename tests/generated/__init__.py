"""Seeded synthetic problems, with truths that owe nothing to the package.

Each generator turns a seed into a study's keys and the right answer. Only `trials` imports
`thermal_pymc`, to put the question. The long runs are in `benchmarks/`.
"""
