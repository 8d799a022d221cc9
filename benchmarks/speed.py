"""Default IMPALA, release 0.1.0 and tuned Sample Factory in turn, on equal work.

All three play the same Atari game, with the same network in float32, standardise its input by
running statistics, and learn from each step once.
"""

import argparse
import collections
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from acmelite.system import host
from benchmarks import release, watching

_HERE = Path(__file__).parent
_PEER_PACKAGES = (
    "torch==2.13.0",
    "sample-factory==2.1.1",
    "envpool==0.8.4",
    "shimmy<2",
    "numpy<2",
    "setuptools<80",
)
_PEER_FLAGS = (
    "--num_workers=1 --num_epochs=1 --num_batches_per_epoch=1 "
    "--normalize_input=True --normalize_returns=False --experiment=peer"
)
_PEER_NETWORKS = {
    "nature": "--encoder_conv_architecture=convnet_atari --encoder_conv_mlp_layers 512",
    "resnet": "--encoder_conv_architecture=resnet_impala --encoder_conv_mlp_layers 256",
}
_PEER_CANDIDATES = (
    "--serial_mode=True --async_rl=False --env_agents=64 --rollout=8 --batch_size=512",
    "--serial_mode=True --async_rl=False --env_agents=32 --rollout=4 --batch_size=128",
    "--serial_mode=False --async_rl=True --env_agents=32 --rollout=8 --batch_size=256",
)
_WARM_STEPS = {"nature": 2048, "resnet": 1280}
_PEER = "Sample Factory"
_AVX2_CAP = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "CC": "cc -mno-avx512f",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def _install_peer() -> str:
    folder = _HERE.parent / ".venv-sample-factory"
    print(f"Installing Sample Factory in {folder}, unless it is there.", flush=True)
    subprocess.run(["uv", "venv", "--allow-existing", "--python=3.11", folder], check=True)
    subprocess.run(["uv", "pip", "install", f"--python={folder}", *_PEER_PACKAGES], check=True)
    return str(folder / "bin" / "python")


def _learner_device() -> str:
    ask = [sys.executable, "-c", "import jax; print(jax.devices()[0].platform)"]
    return subprocess.run(ask, capture_output=True, text=True, check=True).stdout.strip()


def _report(runs: dict[str, list[watching.Measurement]]) -> None:
    ours = statistics.median(result.steps_per_second for result in runs["now"])
    for name, results in runs.items():
        rates = [result.steps_per_second for result in results]
        first_steps = [result.first_step_seconds for result in results]
        mebibytes = max(result.peak_bytes for result in results) / 2**20
        print(
            f"  {name:15}{watching.spread(rates)} steps/s, now is "
            f"{ours / statistics.median(rates):.2f} times that; peak memory {mebibytes:,.0f} MiB; "
            f"first learner step after {watching.spread(first_steps, '.1f')} s"
        )


def _compare(
    torso: str, device: str, sides: dict[str, Path], arguments: argparse.Namespace
) -> None:
    warm = _WARM_STEPS[torso]

    def peer(settings: str, seconds: float) -> watching.Measurement:
        flags = f"{_PEER_FLAGS} {_PEER_NETWORKS[torso]} {settings} --device={device}".split()
        flags.append(f"--env=atari_{arguments.game.lower()}")
        with tempfile.TemporaryDirectory() as folder:
            command = [arguments.peer_python, str(_HERE / "sample_factory_peer.py"), *flags]
            return watching.measure([*command, f"--train_dir={folder}"], warm, seconds)

    def ours(side: Path, seed: int, warm_steps: int, seconds: float) -> watching.Measurement:
        flags = f"--torso={torso}", f"--env_name={arguments.game}", f"--seed={seed}"
        with tempfile.TemporaryDirectory() as run_dir:
            command = watching.acmelite_command(run_dir, *flags)
            return watching.measure(command, warm_steps, seconds, side)

    trials = {}
    if not arguments.without_peer:
        print(f"\n{torso}: tuning {_PEER}")
        for settings in _PEER_CANDIDATES:
            trials[settings] = peer(settings, arguments.seconds / 2).steps_per_second
            print(f"  {trials[settings]:7,.0f} steps/s with {settings}")
    for side in sides.values():
        ours(side, seed=0, warm_steps=warm // 2, seconds=0.1)  # Warms the compilation cache.

    runs = collections.defaultdict[str, list[watching.Measurement]](list)
    for seed in range(arguments.repeats):
        for name, side in sides.items():
            runs[name].append(ours(side, seed, warm, arguments.seconds))
        if trials:
            best = max(trials, key=trials.__getitem__)
            runs[_PEER].append(peer(f"{best} --seed={seed}", arguments.seconds))
    print(f"{torso}: median (range) of {arguments.repeats} turns of {arguments.seconds:g} s")
    _report(runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torso", nargs="+", default=[*_PEER_NETWORKS], choices=_PEER_NETWORKS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=24, help="of each run, after warm-up")
    parser.add_argument("--peer_python", help="a Python with Sample Factory; default: install one")
    parser.add_argument("--without_peer", action="store_true", help="compare with the release only")
    parser.add_argument("--game", default="Pong")
    parser.add_argument("--avx2", action="store_true", help="keep all three from using AVX-512")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    if arguments.avx2:
        os.environ.update(_AVX2_CAP)
    if not arguments.without_peer:
        arguments.peer_python = arguments.peer_python or _install_peer()
    device = _learner_device()
    has_avx512 = "avx512f" in host.processor_features() and not arguments.avx2
    print(f"{watching.hardware()}; {'with' if has_avx512 else 'without'} AVX-512")
    print(f"{arguments.game}; learners on the {device.upper()}")
    with release.sides() as sides:
        for torso in arguments.torso:
            _compare(torso, device, sides, arguments)


if __name__ == "__main__":
    main()
