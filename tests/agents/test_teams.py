"""The agents for turn-based games. Their losses are checked against loops in NumPy."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import acmelite
from acmelite import agents, environments, specs, turns
from acmelite.errors import SpecError
from acmelite.experience import Batch, PolicyInput, Trajectory
from acmelite.runner.storage import checkpoints
from tests.commands import read_csv
from tests.conftest import ROOT
from tests.games import Signal

B, T, P, A, CARDS = 3, 6, 3, 4, 2
LENGTHS = 6, 4, 3  # The second game is cut, and the others end.


def builder_of(name, environment=None, **settings):
    module = agents.named(name)
    builder = module.BUILDER(module.CONFIG(**settings))
    return builder.configure(environments.make(environment).read_spec()) if environment else builder


def games(random):
    real = np.arange(T + 1) <= np.array(LENGTHS)[:, None]
    legal = random.random((B, T + 1, A)) < 0.4
    action = random.integers(A, size=(B, T + 1))
    np.put_along_axis(legal, action[..., None], True, axis=-1)
    discount = real[:, 1:].astype(float)
    for row in (0, 2):
        legal[row, LENGTHS[row]], discount[row, LENGTHS[row] - 1] = False, 0
    observation = {
        turns.LEGAL: legal & real[..., None],
        turns.MOVER: np.arange(T + 1) % P * real,
        turns.OWN_CARDS: random.integers(4, size=(B, T + 1, P, CARDS)).astype(np.uint8),
    }
    reward = random.normal(size=(B, T)) * real[:, 1:]
    data = Trajectory(
        observation, None, action[:, :-1], (), reward, discount, real[:, 1:], (), None
    )
    return Batch(data, random.uniform(0.001, 0.1, B), np.full(B, 50), None)


def options(data, row, t, player):
    legal = np.flatnonzero(data.observation[turns.LEGAL][row, t]).tolist()
    return legal if legal and data.observation[turns.MOVER][row, t] == player else [A]


def errors_of(name, data, row, q, target_q):
    """For each move, the error of each player, or of their sum."""
    errors = []
    for t in range(LENGTHS[row]):
        end = min(t + 3, LENGTHS[row])
        rewards = sum(0.9 ** (k - t) * data.reward[row, k] for k in range(t, end))
        taken, following = [], []
        for p in range(P):
            taken.append(q[row, t, p, data.action[row, t] if t % P == p else A])
            best = max(options(data, row, end, p), key=q[row, end, p].__getitem__)
            following.append(
                0.9 ** (end - t) * data.discount[row, end - 1] * target_q[row, end, p, best]
            )
        gaps = np.array(following) - taken
        errors.append(rewards + (gaps if name == "iql" else gaps.sum(keepdims=True)))
    return np.array(errors)


def surprise_of(labels, logits):
    chances = np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)
    cards = [-np.log(chances[p, c, labels[p, c] - 1]) for p, c in np.argwhere(labels)]
    return np.mean(cards) if cards else 0


@pytest.mark.parametrize("name", agents.TEAM_NAMES)
def test_the_loss(name):
    random = np.random.default_rng(0)
    batch, (q, target_q) = games(random), random.normal(size=(2, B, T + 1, P, A + 1))
    logits, next_logits = random.normal(size=(2, B, T + 1, P, CARDS, 3))
    losses, priorities = np.zeros(B), np.zeros(B)
    for row in range(B):
        errors = errors_of(name, batch.data, row, q, target_q)
        sizes = np.abs(errors).mean(axis=1)
        losses[row], priorities[row] = (
            (0.5 * errors**2).mean(axis=1).sum(),
            0.9 * sizes.max() + 0.1 * sizes.mean(),
        )
        for t in range(LENGTHS[row] * (name == "sad_aux")):
            labels = batch.data.observation[turns.OWN_CARDS][row, t]
            losses[row] += 0.25 * surprise_of(labels, logits[row, t])
            next_labels = labels[[(player + 1) % P for player in range(P)]]
            losses[row] += 0.6 * surprise_of(next_labels, next_logits[row, t])
    settings = {"team_mate_weight": 0.6} if name == "sad_aux" else {}
    loss = jax.jit(builder_of(name, discount=0.9, n_step=3, **settings).loss)
    outputs = {"q": q, "own_cards": logits, "team_mate_cards": next_logits}
    total, (found, _) = loss(outputs, target_q, batch)
    assert_allclose(total, np.mean(losses * (50 * batch.probability) ** -0.6), rtol=1e-5)
    assert_allclose(found, priorities, rtol=1e-4)

    # No illegal action is bootstrapped from, however good it looks.
    for row, t, p in np.ndindex(B, T + 1, P):
        illegal = sorted(set(range(A + 1)) - set(options(batch.data, row, t, p)))
        q[row, t, p, illegal] = target_q[row, t, p, illegal] = 1e6
    assert loss(outputs, target_q, batch)[0] == total


@pytest.mark.parametrize("name", ["iql", "vdn"])
def test_a_reward_on_a_team_mates_turn_raises_the_value_of_the_move_before(name):
    batch, zeros = games(np.random.default_rng(0)), np.zeros((B, T + 1, P, A + 1))
    reward = np.zeros((B, T))
    reward[0, 1] = 1  # Player 1 earns it.
    batch = batch._replace(data=batch.data._replace(reward=reward))
    slope = jax.jit(
        jax.grad(lambda q: builder_of(name, n_step=3, discount=1.0).loss({"q": q}, zeros, batch)[0])
    )(zeros)
    assert slope[0, 0, 0, batch.data.action[0, 0]] < 0 and slope[0, 1, 0, A] < 0
    assert not slope[1:].any() and not slope[0, 2:].any()


def random_observations(spec, random, *leading):
    observation = specs.zeros(spec.observation, *leading)
    for key, limit in {
        turns.BITS: 256,
        turns.OWN_CARDS: 4,
        turns.LEGAL: 2,
        turns.MOVER: turns.players(spec),
    }.items():
        observation[key][:] = random.integers(limit, size=observation[key].shape)
    observation[turns.LEGAL][..., 3] = True
    return observation


def initialised(name, **settings):
    builder = builder_of(name, "hanabi_3", hidden_size=16, lstm_size=8, **settings)
    spec = environments.make("hanabi_3").read_spec()
    return builder, spec, jax.jit(builder.make_learner(spec).init)(jax.random.key(0)).params


@pytest.mark.slow
@pytest.mark.parametrize("name", ["vdn", "sad_aux"])
def test_a_players_values_depend_on_no_other_view_and_on_no_label(name):
    """Those are where their own cards are. Only SAD hears of the greedy action."""
    (builder, spec, params), random = initialised(name), np.random.default_rng(0)
    apply, state = jax.jit(builder.network(spec).apply), builder.initial_state(spec, 2)
    observation, other = (random_observations(spec, random, 2, 5) for _ in range(2))
    greedy = np.ones((2, 5), np.int32)
    q = apply(params, observation, greedy, state)[0]["q"]
    for player in range(3):
        bits = other[turns.BITS].copy()
        bits[:, :, player] = observation[turns.BITS][:, :, player]
        changed = observation | {turns.BITS: bits, turns.OWN_CARDS: other[turns.OWN_CARDS]}
        same = (apply(params, changed, greedy, state)[0]["q"] == q).all(axis=(0, 1, 3))
        assert same.tolist() == [each == player for each in range(3)]
    assert (apply(params, observation, greedy + 1, state)[0]["q"] == q).all() == (name == "vdn")


@pytest.mark.slow
def test_the_policy_takes_only_legal_actions_and_sees_what_the_learner_will():
    size, length = 300, 3
    builder, spec, params = initialised("sad", epsilon=0.5, epsilon_spread=0)
    seen = random_observations(spec, np.random.default_rng(0), size, length)
    policy, zeros = builder.make_policy(spec), np.zeros(size, np.int32)
    act, carry, steps = jax.jit(policy.act), policy.initial_carry(size), []
    for t, keys in enumerate(jax.random.split(jax.random.key(1), (length, size))):
        inputs = PolicyInput({k: x[:, t] for k, x in seen.items()}, zeros, zeros, zeros, zeros)
        *outputs, carry = act(params, carry, inputs, keys)
        steps.append(outputs)
    action, extras = jax.tree.map(lambda *x: np.stack(x, axis=1), *steps)
    for chosen in (action, extras["greedy"]):
        assert np.take_along_axis(seen[turns.LEGAL], chosen[..., None], -1).all()
    assert 0.4 < (action != extras["greedy"]).mean() < 0.55 and len(set(action.ravel())) == 30

    announced = np.pad(extras["greedy"], ((0, 0), (1, 0)), constant_values=-1)[:, :-1]
    inputs = seen, announced, builder.initial_state(spec, size)
    q = jax.jit(builder.network(spec).apply)(params, *inputs)[0]["q"]
    index = np.where(seen[turns.MOVER][..., None] == np.arange(3), action[..., None], 30)
    assert_allclose(
        jnp.take_along_axis(q, index[..., None], -1).sum(axis=(2, 3)), extras["taken"], atol=1e-5
    )


@pytest.mark.slow
def test_a_temperature_draws_legal_moves_by_their_values_but_not_in_evaluation():
    size, temperature = 4000, 0.03
    builder, spec, params = initialised("sad", epsilon=0, exploration_temperature=temperature)
    seen = random_observations(spec, np.random.default_rng(0), 1, 1)
    copies = {name: x[:, 0].repeat(size, axis=0) for name, x in seen.items()}
    inputs = PolicyInput(copies, *np.zeros((4, size), np.int32))
    keys = jax.random.split(jax.random.key(1), size)

    def moves(builder):
        policy = builder.make_policy(spec)
        action, extras, _ = jax.jit(policy.act)(params, policy.initial_carry(size), inputs, keys)
        return np.asarray(action), np.asarray(extras["greedy"])

    first_move = seen, np.full((1, 1), -1), builder.initial_state(spec, 1)
    q = jax.jit(builder.network(spec).apply)(params, *first_move)[0]["q"]
    movers_q, legal = np.asarray(q[0, 0, seen[turns.MOVER].item(), :-1]), seen[turns.LEGAL][0, 0]
    weights = np.exp((movers_q - movers_q.max()) / temperature) * legal
    chances = weights / weights.sum()
    assert 0.2 < chances.max() < 0.9  # Far from both a uniform and a greedy choice.

    action, announced = moves(builder)
    assert legal[action].all() and (announced == chances.argmax()).all()
    assert_allclose(np.bincount(action, minlength=len(legal)) / size, chances, atol=0.025)
    for greedy in (builder.for_evaluation(), builder.for_greedy_actions()):
        assert (moves(greedy)[0] == chances.argmax()).all()


SMALL = {
    "hidden_size": 16,
    "lstm_size": 4,
    "group_size": 16,
    "min_replay_size": 100,
    "slice_size": 32,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("iql", np.int8),
        ("vdn", np.float32),
        ("sad", np.float32),
    ],
)
def test_a_pettingzoo_team_learns_to_signal(name, dtype, run_dir):
    """The speaker earns nothing on its own turn. Without a convention the mean is 0.5."""
    game = environments.from_pettingzoo(lambda: Signal(dtype), max_moves=2)
    assert (turns.BITS in game.read_spec().observation) == (dtype == np.int8)
    builder = builder_of(name, epsilon=0.3, epsilon_spread=0, learning_rate=0.01, **SMALL)
    acmelite.run(builder, game, num_steps=10_000, run_dir=run_dir)
    assert acmelite.evaluate(run_dir, environment=game, episodes=40).mean_return == 1


@pytest.mark.parametrize(
    ("name", "environment", "message"),
    [
        ("r2d2", "tiny_hanabi", "would see every player's cards.*iql, vdn, sad, sad_aux"),
        ("sad", "CartPole-v1", "needs a turn-based game"),
        ("sad_aux", environments.from_pettingzoo(Signal, 2), "this game has none. Use sad"),
    ],
)
def test_an_agent_and_a_game_that_do_not_fit_are_refused(name, environment, message):
    with pytest.raises(SpecError, match=message):
        acmelite.run(builder_of(name), environment)


def test_a_game_between_opponents_is_refused():
    game = environments.from_pettingzoo(lambda: Signal(opposed=True), 2).single()
    with pytest.raises(SpecError, match="its players are opponents"):
        for _ in range(20):
            game.reset(), game.step(0), game.step(2)


def train_with_example(command, folder, method, *flags):
    fixed = f"--method={method}", "--env_name=tiny_hanabi", f"--run_dir={folder}"
    output = command(ROOT / "examples/run_hanabi.py", *fixed, *flags).finish()
    assert all(unit in output for unit in ("episodes/s", "learner steps/s", "samples/insert"))
    assert float(read_csv(folder, "progress")[-1]["episodes_per_second"]) > 0
    assert checkpoints.latest(folder, print).manifest["config"]["agent"] == method
    return acmelite.evaluate(folder, episodes=200)


@pytest.mark.slow
def test_the_example_learns_tiny_hanabi_and_runs_play_each_other(command, tmp_path):
    # Without signalling a team gets 8. One run in ten stays there, and the processor's rounding
    # decides which, so there are three seeds to get further with.
    for seed in range(3):
        trained_dir = tmp_path / f"trained{seed}"
        flags = f"--seed={seed}", "--num_steps=60000"
        trained = train_with_example(command, trained_dir, "sad_aux", *flags)
        if trained.mean_return > 8.5:
            break
    assert trained.mean_return > 8.5

    novice_dir = tmp_path / "novice"
    novice = train_with_example(
        command, novice_dir, "sad", "--num_steps=3000", "--learning_rate=1e-9"
    )
    assert novice.returns != trained.returns
    evaluate = "-m", "acmelite", "evaluate", novice_dir, trained_dir, "--episodes=200"
    table = json.loads(command(*evaluate, "--json").finish())
    for index, alone in enumerate([novice, trained]):
        assert table[index][index]["returns"] == alone.returns
        assert alone.perfect_share == alone.returns.count(10) / 200
    assert f"{table[0][1]['mean_return']:.2f} +- " in command(*evaluate).finish()
