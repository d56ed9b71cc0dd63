"""The numerical algorithms, as functions of arrays, with no I/O.

docs/method.md explains the method. "The first paper" is the one on search by model, and "the
second paper" the one on fused features.

A constant whose comment gives no derivation is a heuristic. Those that affect accuracy were chosen
on the data sets in docs/accuracy.md, and scripts/benchmarks/ measures the effect of changing them.
"""
