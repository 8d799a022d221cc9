import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import acmelite
from acmelite import environments
from acmelite.agents.impala import IMPALABuilder
from acmelite.errors import ConfigError, RunError, SpecError
from tests import jax_toys

BOX = spaces.Box(-1, 1, (2,), np.float32)
TWO = spaces.Discrete(2)
ZEROS = np.zeros(2, np.float32)


def reset(key):
    return {"x": 0.0}, ZEROS


def step(state, action, key):
    return state, ZEROS, 1, False, False


def changed(**results):
    """A step that returns these in place of the usual ones."""
    usual = {"state": {"x": 0.0}, "observation": ZEROS, "reward": 1, "terminated": False}
    return lambda state, action, key: (*(usual | results).values(), False)


def branching(state, action, key):
    if action == 1:
        return step(state, action, key)


@pytest.mark.parametrize(
    ("own_reset", "own_step", "message"),
    [
        (lambda key: ZEROS, step, r"reset of toy returned float32\[2\].* \(state, observation\)"),
        (lambda: reset(0), step, r"reset of toy raised TypeError.*must take \(key\)"),
        (lambda key: reset(key)[::-1], step, "observation is a dict of 1.*order"),
        (lambda key: ({"x": "left"}, ZEROS), step, r"state\['x'\] is a str"),
        (lambda key: ({"x": np.random.rand()}, ZEROS), step, "draws from numpy.random"),
        (lambda key: ({"x": np.random.default_rng().random()}, ZEROS), step, "each time"),
        (lambda key: ({"x": 0.0}, np.random.default_rng().random(2)), step, "each time"),
        (reset, changed(terminated=0.5), r"terminated is float32\[\], but it must be a boolean"),
        (reset, lambda *given: step(*given)[:4], "returned a tuple of 4.*terminated, truncated"),
        (reset, branching, r"cannot trace step of toy at line \d+ of .*test_jax_factory.*where"),
        (reset, lambda s, a, k: step(s, np.asarray(a), k), "cannot trace"),
        (reset, changed(observation=np.zeros(3)), r"expected float32\[2\], got float32\[3\]"),
        (reset, changed(reward=ZEROS), r"reward is float32\[2\].*one environment"),
        (reset, changed(terminated=ZEROS), "terminated is float32"),
        (reset, changed(state={"y": 0.0}), "structure.*'y'.*reset's has.*'x'"),
        (reset, changed(state={"x": ZEROS}), r"state\['x'\] is float32\[2\], but reset's is"),
        (lambda key: ({"x": 0}, ZEROS), changed(), "reset's is int32.*write 0.0"),
    ],
)
def test_bad_functions_are_refused_before_a_run_starts(own_reset, own_step, message, run_dir):
    factory = environments.from_jax(own_reset, own_step, BOX, TWO, name="toy")
    with pytest.raises((ConfigError, SpecError), match=message):
        acmelite.run(IMPALABuilder(), factory, run_dir=run_dir)
    assert not run_dir.exists()


def test_integers_that_could_wrap_in_their_space_are_refused():
    bytes_ = spaces.Box(0, 255, (2,), np.uint8)
    factory = environments.from_jax(lambda key: (0, np.array([300, -1])), step, bytes_, TWO)
    with pytest.raises(SpecError, match=r"expected uint8\[2\], got int32\[2\]"):
        factory.read_spec()


def test_arguments_in_the_wrong_place_are_named():
    with pytest.raises(ConfigError, match="a function as step, not a Box"):
        environments.from_jax(reset, BOX, step, TWO)
    with pytest.raises(ConfigError, match="Gymnasium space as action_space, not 2"):
        environments.from_jax(reset, step, BOX, 2)


def test_central_inference_is_refused(run_dir):
    with pytest.raises(ConfigError, match="Leave out --inference=central"):
        acmelite.run(IMPALABuilder(), jax_toys.COUNT, inference="central", run_dir=run_dir)


def test_values_are_converted_between_the_spaces_and_the_agent():
    def echo(state, action, key):
        turn, push = action
        return state, {"turn": turn, "push": push}, 0, turn == 7, turn == 6

    turns = spaces.Discrete(3, start=5)
    first = {"turn": 5, "push": ZEROS}
    factory = environments.from_jax(
        lambda key: ((), first), echo, spaces.Dict(turn=turns, push=BOX), spaces.Tuple([turns, BOX])
    )
    single = factory.single()
    assert single.reset().observation["turn"] == 0
    cut = single.step((1, [0.5, -3]))
    assert cut.last() and cut.discount == 1
    assert cut.observation["turn"] == 1 and cut.observation["push"].tolist() == [0.5, -1]
    assert single.step((1, ZEROS)).first()
    ended = single.step((2, ZEROS))
    assert ended.last() and ended.discount == 0


@pytest.mark.parametrize(
    ("space", "good", "bad", "message"),
    [
        (BOX, ZEROS, ZEROS + np.nan, "NaN or infinite"),
        (TWO, 1, 2, "outside its Discrete"),
        (
            spaces.Dict(action_mask=spaces.MultiBinary(2)),
            {"action_mask": np.array([0, 1])},
            {"action_mask": np.array([0, 0])},
            "allows no action",
        ),
    ],
)
def test_a_bad_observation_is_traced_to_its_step(space, good, bad, message):
    def spoil(steps, action, key):
        seen = jax.tree.map(lambda one, other: jnp.where(steps < 1, one, other), good, bad)
        return steps + 1, seen, 0, False, False

    single = environments.from_jax(lambda key: (0, good), spoil, space, TWO).single()
    single.reset()
    single.step(1)
    with pytest.raises(RunError, match=f"Environment 0 gave .*{message}.* at its step 2"):
        single.step(1)


def test_masks_come_with_the_observation_unless_they_are_turned_off():
    assert jax_toys.DOORS.read_spec().action_mask.shape == (4,)
    assert jax_toys.DOORS.without_action_masks().read_spec().action_mask is None


def test_a_variable_is_found_by_its_name_and_travels_without_compiled_code():
    factory = environments.make("tests.jax_toys:COUNT")
    spec = factory.read_spec()
    assert factory.name == "tests.jax_toys:COUNT" and spec.in_jax
    assert pickle.loads(pickle.dumps(factory)).read_spec() == spec
    with pytest.raises(ConfigError, match="takes no --env_kwargs"):
        environments.make("tests.jax_toys:COUNT", env_kwargs={"size": 3})
    with pytest.raises(ConfigError, match="module:NAME for a variable"):
        environments.make("tests.jax_toys:walk")


@pytest.mark.parametrize("name", ["gymnax:CartPole-v1", "pgx:2048"])
def test_a_missing_extra_is_named(name, monkeypatch):
    extra = name.partition(":")[0]
    monkeypatch.setitem(sys.modules, extra, None)
    with pytest.raises(ConfigError, match=rf"pip install 'acmelite\[{extra}\]'"):
        environments.make(name)


@pytest.mark.slow
def test_a_module_that_starts_jax_leaves_a_run_its_one_thread(tmp_path, monkeypatch):
    (tmp_path / "eager.py").write_text(
        "import jax.numpy as jnp\nfrom tests.jax_toys import COUNT\nONES = jnp.ones(3)"
    )
    script = (
        "from acmelite import environments; environments.make('eager:COUNT');"
        "from acmelite.runner import jax_setup, settings;"
        "print(jax_setup.choose(settings.RunSettings(kernels='xla'), print).xla_threads)"
    )
    monkeypatch.delenv("PJRT_NPROC")
    monkeypatch.setenv("NPROC", "3")
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"1\n"
