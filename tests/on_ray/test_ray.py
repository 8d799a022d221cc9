import contextlib
import os
import re
import signal

import pytest

from tests.commands import read_csv, read_json, result
from tests.on_ray.cluster import ADDRESS, WORKER, TwoHosts

pytestmark = [pytest.mark.ray, pytest.mark.timeout(600)]

OWN_ENVIRONMENT = """
import time, gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

class Own(CartPoleEnv):
    def step(self, action):
        time.sleep(0.0005)
        return super().step(action)

gymnasium.register("Own-v0", "own_task:Own", max_episode_steps=200)
"""
OWN_NETWORK = """
from acmelite import networks

def encoder(spec):
    return networks.MLP([24])
"""
SCRIPT = """
import sys, acmelite, own_network
from acmelite import agents, cli

agent = agents.named(sys.argv.pop(1))
environment, config, settings = cli.read_flags(agent)
builder = agent.BUILDER(config, encoder=own_network.encoder)
cli.run_main(lambda: acmelite.run(builder, environment, **settings))
"""
ON_CLUSTER = "--launcher=ray", f"--ray_address={ADDRESS}"


@pytest.fixture(scope="module")
def cluster():
    with contextlib.ExitStack() as stack:
        hosts = TwoHosts(stack)
        files = {"own_task": OWN_ENVIRONMENT, "own_network": OWN_NETWORK, "script": SCRIPT}
        for name, code in files.items():
            (hosts.private / f"{name}.py").write_text(code)
        yield hosts


@pytest.fixture
def own(cluster, command):
    """Trains with code that the worker host does not have."""

    def start(agent, run_dir, *flags):
        fixed = "--env_name=own_task:Own-v0", "--num_steps=8000", "--log_seconds=0.1"
        script = cluster.private / "script.py"
        return command(script, agent, f"--run_dir={run_dir}", *fixed, *flags, env=cluster.variables)

    return start


@pytest.mark.parametrize("agent", ["impala", "r2d2"])
def test_two_hosts_give_the_bits_of_one_process_though_the_worker_is_lost_and_returns(
    agent, cluster, own, tmp_path
):
    own(agent, tmp_path / "single").finish()
    run = own(agent, tmp_path / "ray", *ON_CLUSTER, "--num_actors=2")
    run.wait_for_steps(2000)
    for label, is_there in {"actor/0": True, "actor/1": True, "learner": False}.items():
        network = os.readlink(f"/proc/{read_json(tmp_path / 'ray', 'nodes')[label]}/ns/net")
        assert (network == cluster.worker_network) == is_there
    cluster.kill_worker()
    run.wait_for(f"was lost with its host, {WORKER}. Restarting it")
    run.wait_for("waiting for a Ray host with 1 CPU free")
    cluster.start_worker()
    assert "(2 of 3)" not in run.finish()
    assert result(tmp_path / "ray") == result(tmp_path / "single")
    assert result(tmp_path / "ray")["reproducible"]


def test_a_run_stopped_on_the_cluster_resumes_there_with_central_inference(own, tmp_path):
    flags = "--inference=central", "--num_steps=2500"
    shares = *ON_CLUSTER, "--actor_cpus=0.5"
    own("impala", tmp_path / "single", *flags).finish()
    run = own("impala", tmp_path / "ray", *flags, *shares)
    run.wait_for_steps(500)
    run.process.send_signal(signal.SIGINT)
    output = run.finish(130, seconds=5)
    assert "Stopped and saved" in output and "Traceback" not in output
    assert "resuming at" in own("impala", tmp_path / "ray", *flags, *shares).finish()
    assert result(tmp_path / "ray") == result(tmp_path / "single")


def test_the_free_schedule_keeps_its_ratio_and_an_evaluator_runs(own, run_dir):
    own("impala", run_dir, *ON_CLUSTER, "--schedule=free", "--eval_steps=4000").finish()
    assert read_json(run_dir, "summary")["samples_per_insert"] == pytest.approx(1, abs=0.05)
    assert len(read_csv(run_dir, "evaluations")) == 20


def test_parameters_cross_once_per_host_and_frames_cross_compressed(cluster, train, run_dir):
    steps, before = 6400, (cluster.bytes_to_worker(), cluster.bytes_from_worker())
    flags = "--env_name=Pong", f"--num_steps={steps}", "--num_actors=2"
    train(*ON_CLUSTER, *flags, env=cluster.variables).finish()
    parameters, rounds = 4 * 1_687_719, steps // 640
    sent = cluster.bytes_to_worker() - before[0]
    assert rounds - 2 < sent / parameters < 1.5 * rounds  # Two actors and four groups got each.
    assert cluster.bytes_from_worker() - before[1] < steps * 84 * 84 / 4


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--num_actors=3", "no room for actor/2, which needs 1 CPU on one host"),
        ("--learner_cpus=3", "no room for learner, which needs 3 CPUs"),
        ("--ray_address=10.200.0.1:1", "No Ray cluster answers"),
    ],
)
def test_what_the_cluster_lacks_is_an_error_and_no_wait(flag, message, cluster, train):
    assert message in train(*ON_CLUSTER, flag, env=cluster.variables).finish(2, seconds=60)


def test_without_an_address_it_starts_a_cluster_here_and_leaves_nothing(train, tmp_path):
    train("--num_steps=3000", f"--run_dir={tmp_path}/single").finish()
    output = train("--num_steps=3000", "--launcher=ray", "--num_actors=2").finish()
    assert re.search(r"actor/1: on Ray host 127\.0\.0\.1", output)
    assert result(tmp_path / "run") == result(tmp_path / "single")


def test_a_sweep_spreads_over_the_hosts_and_brings_its_code(cluster, command, run_dir):
    flags = "--env_name=own_task:Own-v0", "--seed=0-2", "--num_steps=1000", f"--run_dir={run_dir}"
    sweep = "-m", "acmelite", "sweep", "impala", *ON_CLUSTER, *flags
    output = command(*sweep, env=cluster.variables, cwd=cluster.private).finish(seconds=300)
    assert len(re.findall(rf"slot/\d: on Ray host {WORKER}", output)) == 2
    summaries = [read_json(folder, "summary") for folder in run_dir.glob("*/seed*")]
    assert len({summary["params_sha256"] for summary in summaries}) == 3
