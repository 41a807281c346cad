"""Gradients of each differentiable operator, and of the graphs that trip up autodiff."""
