"""What every estimator uses: constraints, the penalty, starts and the search for the optimum."""
