"""Likelihoods and regime inference: the arrays that the kernels need, and the walk over them."""
