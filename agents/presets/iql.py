"""The presets of `iql`."""

from acmelite.agents.presets.form import Preset, Source

CITATION = "Hu and Foerster (2020) and their code, at second hand"

PAPER = Preset(
    Source(
        CITATION,
        num_groups=80,
        group_size=80,
        hidden_size=512,
        hidden_layers=1,
        lstm_size=512,
        lstm_layers=2,
        skip_lstm=False,
        belief=True,
        select_inputs=False,
        lenient_steps=0,
        adamw_decay=0.0,
        exploration_temperature=0.0,
        discount=0.999,
        n_step=3,
        huber_loss=True,
        epsilon=0.1,
        epsilon_spread=7.0,
        epsilon_per_episode=True,
        batch_size=128,
        replay_size=131_072,
        min_replay_size=10_000,
        priority_exponent=0.9,
        importance_exponent=0.6,
        normalize_importance=True,
        target_period=2500,
        learning_rate=6.25e-5,
        optimizer_epsilon=1.5e-5,
        max_gradient_norm=5.0,
        settle_steps=0,
        decay_steps=0,
    ),
    Source("Our choice, as the paper has no limiter", samples_per_insert=4.0),
)
WORKSTATION = Preset(
    Source(
        "docs/gpu.md",
        num_groups=32,
        group_size=16,
        policy_lag=1,
        batch_size=64,
        replay_size=16_000,
        min_replay_size=2000,
        priority_period=4,
        target_period=5,
        learning_rate=1.5e-3,
        settle_steps=18_000,
        decay_steps=0,
    )
)
CLUSTER = Preset(
    Source(
        "docs/gpu.md",
        num_groups=128,
        group_size=32,
        policy_lag=2,
        batch_size=512,
        replay_size=128_000,
        min_replay_size=16_000,
        priority_period=4,
        target_period=3,
        learning_rate=2e-3,
        settle_steps=10_000,
        decay_steps=0,
    )
)

PRESETS = {"paper": PAPER, "workstation": WORKSTATION, "cluster": CLUSTER}
