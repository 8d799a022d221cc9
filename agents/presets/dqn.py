"""The presets of `dqn`."""

from acmelite.agents.presets.form import Preset, Source

PAPER = Preset(
    Source(
        "Kapturowski et al. (2019), on Ape-X: sections 2.2 and 2.3, and the appendix",
        num_groups=45,  # There were 360 actors.
        group_size=8,
        batch_size=512,
        double_q=True,
        dueling=True,
        max_abs_reward=1.0,
        full_action_space=True,
        terminal_on_life_loss=True,
    ),
    Source(
        "kakaoenterprise/JORLDY, jorldy/config/ape_x/atari.py",
        discount=0.99,
        n_step=3,
        replay_size=2_000_000,
        min_replay_size=50_000,
        priority_exponent=0.6,
        importance_exponent=0.4,
        target_period=2500,
        optimizer="centered_rmsprop",
        learning_rate=0.00025 / 4,
        optimizer_epsilon=1.5e-7,
        max_gradient_norm=40.0,
    ),
    Source(
        "google-research/seed_rl, agents/r2d2/learner.py and common/utils.py",
        epsilon=0.4,
        epsilon_spread=7.0,
        normalize_importance=True,
    ),
    Source(
        "google-deepmind/dqn_zoo, networks.py: the dueling network",
        nature_dense_layer=False,
        hidden_size=512,
    ),
    Source(
        "Schrittwieser et al. (2020), table 1: 22.8 billion frames, and 8.64 million updates",
        num_steps=5_700_000_000,
        samples_per_insert=0.78,
    ),
    Source(
        "seungjaeryanlee/rldb: the scores are of no-op starts", sticky_actions=0.0, max_noops=30
    ),
    Source("Our choice", priority_period=1, settle_steps=0),
)
PAPER_QUANTILE = Preset(
    Source(
        "google-deepmind/dqn_zoo, qrdqn/",
        distribution="quantile",
        num_quantiles=201,
        huber_loss=True,
        double_q=False,
        dueling=False,
        n_step=1,
        discount=0.99,
        max_abs_reward=1.0,
        # One environment, and a batch after every four of its steps.
        num_groups=1,
        group_size=1,
        unroll_length=4,
        policy_lag=0,
        batch_size=32,
        samples_per_insert=8.0,
        replay_size=1_000_000,
        min_replay_size=50_000,
        priority_exponent=0.0,
        importance_exponent=0.0,
        epsilon="linear:1:0.01:1000000",
        epsilon_spread=0.0,
        target_period=2500,
        optimizer="adam",
        learning_rate=5e-5,
        optimizer_epsilon=0.01 / 32,
        max_gradient_norm=10.0,
        num_steps=50_000_000,
        sticky_actions=0.0,
        max_noops=30,
        max_episode_frames=108_000,
        terminal_on_life_loss=True,
    ),
    Source("Our choice", settle_steps=0),
)
WORKSTATION = Preset(
    Source(
        "docs/gpu.md",
        num_groups=32,
        group_size=8,
        batch_size=512,
        replay_size=1_000_000,
        min_replay_size=20_000,
        priority_period=4,
        target_period=125,
        learning_rate=3e-4,
    )
)
CLUSTER = Preset(
    Source(
        "docs/gpu.md",
        num_groups=128,
        group_size=16,
        policy_lag=2,
        batch_size=1024,
        samples_per_insert=0.5,
        replay_size=4_000_000,
        min_replay_size=160_000,
        priority_period=4,
        target_period=125,
        learning_rate=3e-4,
    )
)

PRESETS = {
    "paper": PAPER,
    "paper_quantile": PAPER_QUANTILE,
    "workstation": WORKSTATION,
    "cluster": CLUSTER,
}
