"""Q-learning with prioritised replay in plain NumPy. Actor processes write to a server over TCP.

Nothing here imports JAX. The actors could run on other hosts, given the address and the token, if
the server were started with host="0.0.0.0".
"""

import multiprocessing
import secrets

import numpy as np

from acmelite import replay

CELLS = 6  # A corridor. Action 0 goes left and action 1 goes right. The last cell gives a reward.
DISCOUNT = 0.9


def act(client: replay.Client, seed: int) -> None:
    """Walks at random. Each cell is sent once, though two transitions read it."""
    random = np.random.default_rng(seed)
    with client.trajectory_writer(num_keep_alive_refs=2) as writer:
        for _ in range(30):
            cell = 0
            writer.append({"cell": cell})
            while cell < CELLS - 1:
                action = int(random.integers(2))
                cell = max(cell + 2 * action - 1, 0)
                writer.append({"action": action, "cell": cell, "reward": float(cell == CELLS - 1)})
                transition = {
                    "cells": writer.history["cell"][-2:],
                    "action": writer.history["action"][-1],
                    "reward": writer.history["reward"][-1],
                }
                writer.create_item("transitions", priority=1.0, trajectory=transition)
            writer.end_episode()


def learn(client: replay.Client) -> np.ndarray:
    q = np.zeros((CELLS, 2))
    with client.batches("transitions", batch_size=64) as batches:
        for _ in range(200):
            batch = next(batches)
            cell, next_cell = batch.data["cells"].T
            action = batch.data["action"]
            target = batch.data["reward"] + DISCOUNT * q[next_cell].max(axis=1)
            errors = target - q[cell, action]
            q[cell, action] += 0.5 * errors
            priorities = dict(zip(batch.keys, np.abs(errors) + 0.01, strict=True))
            client.mutate_priorities("transitions", updates=priorities)
    return q


def main() -> None:
    table = replay.Table(
        "transitions",
        sampler=replay.selectors.Prioritized(0.6),
        remover=replay.selectors.Fifo(),
        max_size=10_000,
        rate_limiter=replay.rate_limiters.MinSize(250),
        signature={
            "cells": replay.Spec([2], np.int64),
            "action": replay.Spec([], np.int64),
            "reward": replay.Spec([], np.float64),
        },
    )
    token = secrets.token_urlsafe()
    with replay.Server([table], port=0, token=token) as server:
        client = replay.Client(server.address, token=token)
        context = multiprocessing.get_context("spawn")
        actors = [context.Process(target=act, args=(client, seed)) for seed in range(2)]
        for actor in actors:
            actor.start()
        q = learn(client)
        for actor in actors:
            actor.join()
    print("Values:", *q.max(axis=1)[:-1].round(2))


if __name__ == "__main__":
    main()
