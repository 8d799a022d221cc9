"""The presets of `ppo`."""

from acmelite.agents.presets.form import Preset, Source

_PAPER_STEPS = 10_000_000
_WITHOUT_OUR_ADDITIONS = Source(
    "Our choice: what a task's defaults would add stays off", settle_steps=0, grid_channels=0
)

PAPER = Preset(
    Source(
        "Schulman et al. (2017), table 5",
        num_groups=2,  # 8 actors.
        group_size=4,
        unroll_length=128,
        batch_size=2,  # 32 x 8 steps.
        passes=3,
        discount=0.99,
        gae_lambda=0.95,
        learning_rate=2.5e-4,
        decay_steps=_PAPER_STEPS * 3 // 256,
        clip=f"linear:0.1:1e-9:{_PAPER_STEPS}",  # To 0 in the paper, but a clip must be positive.
        baseline_cost=2.0,  # Its 1 weighs the squared error, which our loss halves.
        entropy_cost=0.01,
    ),
    Source("Schulman et al. (2017), algorithm 1", policy_lag=0, vtrace=False),
    Source("Schulman et al. (2017), table 6", num_steps=_PAPER_STEPS),
    Source(
        "openai/baselines, ppo1/pposgd_simple.py",
        optimizer="adam",
        optimizer_epsilon=1e-5,
        max_gradient_norm=0.0,
        scale_rewards=False,
    ),
    Source(
        "openai/baselines, ppo1/run_atari.py and common/atari_wrappers.py",
        max_abs_reward=1.0,
        standardize_observations=False,
        sticky_actions=0.0,
        max_noops=30,
        terminal_on_life_loss=True,
        fire_on_reset=True,
        full_action_space=False,
    ),
    _WITHOUT_OUR_ADDITIONS,
)
APPO = Preset(
    Source(
        "Sample Factory 2.1.1, cfg/cfg.py",
        unroll_length=32,
        batch_size=32,  # 1,024 steps.
        passes=1,
        discount=0.99,
        clip=0.1,
        baseline_cost=1.0,  # Its 0.5 weighs the squared error, which our loss halves.
        entropy_cost=0.003,
        optimizer="adam",
        learning_rate=1e-4,
        optimizer_epsilon=1e-6,
        max_gradient_norm=4.0,
        gru_size=512,
        standardize_observations=True,
        initial_deviation=0.0,
    ),
    Source(
        "alex-petrenko/sample-factory at 0559728, cfg/cfg.py, where V-trace is the default",
        vtrace=True,
        gae_lambda=1.0,
    ),
    Source("Our choice, as Sample Factory's count follows from the cores", group_size=16),
    _WITHOUT_OUR_ADDITIONS,
)
# With discrete actions, a round of either is twelve learner steps, as by default. The clip then
# sees no older data.
WORKSTATION = Preset(Source("docs/gpu.md", num_groups=32, group_size=8, batch_size=64))
CLUSTER = Preset(Source("docs/gpu.md", num_groups=128, group_size=16, batch_size=512))

PRESETS = {"paper": PAPER, "appo": APPO, "workstation": WORKSTATION, "cluster": CLUSTER}
