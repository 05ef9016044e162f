"""Densities of sources that have no closed form: by quadrature, and by Monte Carlo."""
