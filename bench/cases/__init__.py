"""The cases by name, in the order in which they run. One module holds each topic."""

from bench.cases import fitting, inference, recordings, study, system
from bench.harness import Case

CASES: dict[str, Case] = {
    "loglik": inference.loglik,
    "memory": inference.memory,
    "smooth": inference.smooth,
    "decode": inference.decode,
    "split": inference.split,
    "sample": inference.sample,
    "fit-short": fitting.short,
    "fit-long": fitting.long,
    "threads": system.threads,
    "import": system.import_time,
    "study": study.estimators,
    "optima": recordings.optima,
    "nanopore": recordings.nanopore,
}
