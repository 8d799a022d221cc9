"""Actors, a replay server and a learner as a program graph built by hand, each in a process.

    actors --transitions--> replay --batches--> learner --values--> actors

Experience goes straight to the replay server. Only addresses and values travel as calls.
"""

import numpy as np

from acmelite import launch, replay

CELLS = 6  # A corridor. Action 0 goes left and action 1 goes right. The last cell gives a reward.
DISCOUNT = 0.9
EPSILON = 0.5


class Replay:
    def __init__(self) -> None:
        selectors, limiter = replay.selectors, replay.rate_limiters.MinSize(20)
        table = replay.Table("transitions", selectors.Uniform(), selectors.Fifo(), 10_000, limiter)
        self._server = replay.Server([table])

    def address(self) -> str:
        return self._server.address

    def close(self) -> None:
        self._server.stop()


class Actor:
    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)

    def connect(self, address: str) -> None:
        self._writer = replay.Client(address).trajectory_writer(num_keep_alive_refs=2)

    def play(self, q: np.ndarray) -> None:
        """Plays an episode, and returns once replay has all of it."""
        writer = self._writer
        cell = 0
        writer.append({"cell": cell})
        while cell < CELLS - 1:
            action = int(q[cell].argmax())
            if self._random.random() < EPSILON or q[cell, 0] == q[cell, 1]:
                action = int(self._random.integers(2))
            cell = max(cell + 2 * action - 1, 0)
            writer.append({"action": action, "cell": cell, "reward": float(cell == CELLS - 1)})
            history = writer.history
            transition = history["cell"][-2:], history["action"][-1], history["reward"][-1]
            writer.create_item("transitions", priority=1.0, trajectory=transition)
        writer.end_episode()


def learn(replay_node: launch.Handle, actor_nodes: list[launch.Handle]) -> np.ndarray:
    address = replay_node.connect().call("address").result()
    actors = [node.connect() for node in actor_nodes]
    q = np.zeros((CELLS, 2))
    for actor in actors:
        actor.call("connect", address).result()
        for _ in range(2):  # Enough for the limiter to admit samples.
            actor.call("play", q).result()
    with replay.Client(address).batches("transitions", batch_size=64) as batches:
        for _ in range(20):
            episodes = [actor.call("play", q) for actor in actors]  # They play while this learns.
            for _ in range(10):
                cells, action, reward = next(batches).data
                target = reward + DISCOUNT * q[cells[:, 1]].max(axis=1)
                q[cells[:, 0], action] += 0.5 * (target - q[cells[:, 0], action])
            for episode in episodes:
                episode.result()
    return q


def main() -> None:
    program = launch.Program()
    replay_node = program.add_node("replay", launch.Service(Replay))
    actor_nodes = program.add_group("actor", [launch.Service(Actor, seed) for seed in range(2)])
    program.add_node("learner", launch.Worker(learn, replay_node, actor_nodes))
    q = launch.run_local(program)["learner"]
    print("Values:", *q.max(axis=1)[:-1].round(2))


if __name__ == "__main__":
    main()
