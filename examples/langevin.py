"""Samples a linear regression's posterior by stochastic-gradient Langevin dynamics, in one scan.

python examples/langevin.py
"""

import jax
import jax.numpy as jnp
import numpy as np

import keras_dataio as kd

NOISE, PRIOR = 1.0, 0.1  # Standard deviations: of `y` about the line, and of each weight.


def observations(rows=2000):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 3)) @ [[1, 0.5, 0], [0, 1, -0.5], [0, 0, 1]]
    return x, x @ [1.0, -2.0, 0.5] + NOISE * rng.normal(size=rows)


def exact_posterior(x, y):
    covariance = np.linalg.inv(x.T @ x / NOISE**2 + np.eye(x.shape[1]) / PRIOR**2)
    return covariance @ x.T @ y / NOISE**2, covariance


def sample(data, chains=4, steps=60_000, burn_in=5_000, step_size=5e-6):
    """Gives [chains, steps - burn_in, weights]."""
    chain = kd.Chain(data, batch_size=128)

    def log_density(weights, x, y):
        """The batch's likelihood is scaled up to stand for all rows."""
        likelihood = -jnp.mean((y - x @ weights) ** 2) / (2 * NOISE**2)
        return chain.num_rows * likelihood - weights @ weights / (2 * PRIOR**2)

    def step(carry, key):
        weights, state = carry
        state, (x, y), _ = chain.next(state)
        weights += step_size * jax.grad(log_density)(weights, x, y)
        weights += (2 * step_size) ** 0.5 * jax.random.normal(key, weights.shape)
        return (weights, state), weights

    def run(state, key):
        start = jnp.zeros(chain.spec()[0].shape)  # A weight for each number in a row of `x`.
        return jax.lax.scan(step, (start, state), jax.random.split(key, steps))[1][burn_in:]

    keys = jax.random.split(jax.random.key(0), chains)
    return np.asarray(jax.jit(jax.vmap(run))(chain.init(range(chains)), keys))


def main():
    x, y = observations()
    samples = sample(kd.from_dict({"x": x, "y": y}, label="y")).reshape(-1, x.shape[1])
    mean, covariance = exact_posterior(x, y)
    with np.printoptions(precision=4):
        print(f"mean      {samples.mean(0)}, exact {mean}")
        print(f"deviation {samples.std(0)}, exact {np.sqrt(covariance.diagonal())}")
    return samples


if __name__ == "__main__":
    main()
