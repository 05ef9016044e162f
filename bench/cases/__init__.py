"""The cases by name, in the order in which they run. One module holds each topic."""

from bench.cases import fitting, hmm_optima, hmm_speed, inference, recordings, study, system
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
    "hmm-loglik": hmm_speed.loglik,
    "hmm-em": hmm_speed.em,
    "hmm-smooth": hmm_speed.smooth,
    "hmm-decode": hmm_speed.decode,
    "mixture-em": hmm_speed.mixture_em,
    "hmm-large": hmm_speed.large,
    "hmm-sequences": hmm_speed.sequences,
    "hmm-fit-long": hmm_speed.fit_long,
    "hmm-fit-short": hmm_speed.fit_short,
    "hmm-random": hmm_optima.random_problems,
    "hmm-hard": hmm_optima.hard_problems,
    "hmm-published": hmm_optima.published,
    "hmm-channel": hmm_optima.channel,
}
