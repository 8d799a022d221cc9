"""acmelite and tuned Sample Factory in turn, on equal work: Pong, each step learned from once."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from acmelite.system import host
from benchmarks import watching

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
    "--env=atari_pong --num_workers=1 --num_epochs=1 --num_batches_per_epoch=1 "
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


def _install_peer() -> str:
    folder = _HERE.parent / ".venv-sample-factory"
    print(f"Installing Sample Factory in {folder}, unless it is there.", flush=True)
    subprocess.run(["uv", "venv", "--allow-existing", "--python=3.11", folder], check=True)
    subprocess.run(["uv", "pip", "install", f"--python={folder}", *_PEER_PACKAGES], check=True)
    return str(folder / "bin" / "python")


def _learner_device() -> str:
    ask = [sys.executable, "-c", "import jax; print(jax.devices()[0].platform)"]
    return subprocess.run(ask, capture_output=True, text=True, check=True).stdout.strip()


def _compare(torso: str, device: str, arguments: argparse.Namespace) -> None:
    warm, seconds = _WARM_STEPS[torso], arguments.seconds

    def peer(settings: str, seconds: float) -> watching.Measurement:
        flags = f"{_PEER_FLAGS} {_PEER_NETWORKS[torso]} {settings} --device={device}".split()
        with tempfile.TemporaryDirectory() as folder:
            command = [arguments.peer_python, str(_HERE / "sample_factory_peer.py"), *flags]
            return watching.measure([*command, f"--train_dir={folder}"], warm, seconds)

    def ours(seconds: float, *flags: str) -> watching.Measurement:
        return watching.measure_acmelite([f"--torso={torso}", *flags], warm, seconds)

    print(f"\n{torso}: tuning Sample Factory")
    trials = {}
    for settings in _PEER_CANDIDATES:
        trials[settings] = peer(settings, seconds / 2).steps_per_second
        print(f"  {trials[settings]:7,.0f} steps/s with {settings}")
    best = max(trials, key=trials.__getitem__)
    with tempfile.TemporaryDirectory() as empty:
        command = watching.acmelite_command(f"{empty}/run", f"--torso={torso}")
        cold = watching.measure(["env", f"XDG_CACHE_HOME={empty}", *command], 1, 0.1)
    ours(0.1)  # Warms the compilation cache.

    runs: dict[str, list[watching.Measurement]] = {"acmelite": [], "Sample Factory": []}
    for repeat in range(arguments.repeats):
        runs["acmelite"].append(ours(seconds, f"--seed={repeat}"))
        runs["Sample Factory"].append(peer(f"{best} --seed={repeat}", seconds))
    print(f"{torso}, float32: median (range) of {arguments.repeats} runs of {seconds:g} s")
    medians = []
    for name, results in runs.items():
        rates = [result.steps_per_second for result in results]
        medians.append(statistics.median(rates))
        print(
            f"  {name:15}{watching.spread(rates)} steps/s, peak memory "
            f"{max(result.peak_bytes for result in results) / 2**20:,.0f} MiB, first learner step "
            f"after {watching.spread([result.first_step_seconds for result in results], '.1f')} s"
        )
    print(f"  ratio          {medians[0] / medians[1]:.2f}")
    print(f"  acmelite's first learner step with a cold cache: {cold.first_step_seconds:.1f} s")
    if host.has_bfloat16() or device != "cpu":
        rate = ours(seconds, "--precision=bfloat16").steps_per_second
        print(f"  acmelite with bfloat16, one run: {rate:,.0f} steps/s")
    print(f"{torso}: each stage alone")
    subprocess.run([sys.executable, "-m", "benchmarks.stages", f"--torso={torso}"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torso", nargs="+", default=[*_PEER_NETWORKS], choices=_PEER_NETWORKS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=24, help="of each run, after warm-up")
    parser.add_argument("--peer_python", help="a Python with Sample Factory; default: install one")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    arguments.peer_python = arguments.peer_python or _install_peer()
    device = _learner_device()
    print(f"{watching.hardware()}; learners on the {device.upper()}")
    for torso in arguments.torso:
        _compare(torso, device, arguments)


if __name__ == "__main__":
    main()
