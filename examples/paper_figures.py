"""Draw Figures 1 to 4 of Vandekerkhove (2005), section 6.4, from new random numbers."""

from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure

import h4m_fast as h4m

N, MEANS, TRANSITION = 200, (0.0, 1.5), [[0.92, 0.08], [0.08, 0.92]]
COEFS = {
    "Figure 2. An HMM": 0.0,
    "Figure 3. An H4M with a = 0.9 (weak mixing)": 0.9,
    "Figure 4. An H4M with a = 0.7 (medium mixing)": 0.7,
}


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--seed", default=0, show_default=True)
def main(file: Path, seed: int) -> None:
    """Draw one chain, and three series with the same marginal law that it drives, to FILE."""
    rng, times = np.random.default_rng(seed), np.arange(N)
    _, chain = h4m.Model([h4m.Normal(mean) for mean in MEANS], TRANSITION).sample(N, rng)

    figure = Figure(figsize=(8, 9), layout="constrained")
    top, *panels = figure.subplots(4, sharex=True, height_ratios=[1, 2, 2, 2])
    top.step(times, chain + 1, "k", where="mid", linewidth=1)
    top.set(title="Figure 1. The Markov chain U", ylabel="U", yticks=[1, 2], xlim=(0, N - 1))
    for axes, (title, a) in zip(panels, COEFS.items(), strict=True):
        # Both sources run all the time, and the chain picks the one shown.
        runs = [h4m.AR(a, mean * (1 - a), 1 - a**2).sample(N, rng) for mean in MEANS]
        axes.plot(times, np.choose(chain, runs), "k", linewidth=1)
        axes.fill_between(
            times, chain, step="mid", color="0.9", transform=axes.get_xaxis_transform()
        )
        axes.set(title=title, ylabel="Z")
        axes.sharey(panels[0])
    panels[-1].set_xlabel("time (shaded where U = 2)")
    figure.savefig(file, dpi=120)


if __name__ == "__main__":
    main()
