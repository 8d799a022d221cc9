import contextlib
import os
import re
import signal
import subprocess
import sys

import psutil
import pytest

from tests.commands import read_csv, read_json, result, wait_until
from tests.gpus import FakeGPUs
from tests.launch import test_slurm_script
from tests.on_ray.cluster import ADDRESS, HEAD, WORKER, TwoHosts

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
BESIDE_ANOTHER_JOB = """
import sys, ray
from acmelite import launch
from acmelite.launch import context
from acmelite.launch.launchers import ray_cluster

ray.init(sys.argv[1])
other_job = ray.util.placement_group([{"CPU": 1, "node:" + sys.argv[2]: 0.001}])
assert other_job.wait(30)
cluster = ray_cluster.Cluster(ray, {})
seats = {host.address: host for host in cluster.hosts()}
print("Room:", *cluster.with_room(seats, dict.fromkeys(seats, launch.Resources())))
program = launch.Program()
program.add_node("only", launch.Worker(context.address), launch.Resources(near_launcher=True))
print(launch.run_ray(program, launch.Supervision(timeout_seconds=30), sys.argv[1]))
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


def test_two_hosts_give_the_bits_of_one_process_though_the_worker_is_lost_and_returns(
    cluster, own, tmp_path
):
    own("impala", tmp_path / "single").finish()
    run = own("impala", tmp_path / "ray", *ON_CLUSTER, "--num_actors=2")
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


@pytest.mark.exhaustive
@pytest.mark.parametrize("agent", ["dqn", "r2d2"])
def test_shards_on_two_hosts_give_the_bits_of_one_process_though_one_is_killed(
    agent, cluster, own, tmp_path
):
    flags = "--num_steps=6000", "--min_replay_size=100"
    on_cluster = *flags, *ON_CLUSTER, "--num_actors=2", "--checkpoint_seconds=0.3"
    own(agent, tmp_path / "single", *flags).finish()
    run = own(agent, tmp_path / "ray", *on_cluster, "--replay_shards=4")
    run.wait_for_steps(2000)
    nodes = read_json(tmp_path / "ray", "nodes")
    networks = [os.readlink(f"/proc/{nodes[f'replay/{index}']}/ns/net") for index in range(4)]
    assert [each == cluster.worker_network for each in networks] == [True, False, True, False]
    os.kill(nodes["replay/0"], signal.SIGKILL)
    assert "Error: replay/0" in run.finish(1)
    assert "resuming at" in own(agent, tmp_path / "ray", *on_cluster, "--replay_shards=2").finish()
    assert result(tmp_path / "ray") == result(tmp_path / "single")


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


@pytest.mark.exhaustive
def test_the_free_schedule_keeps_its_ratio_and_an_evaluator_runs(own, run_dir):
    own("impala", run_dir, *ON_CLUSTER, "--schedule=free", "--eval_steps=4000").finish()
    assert read_json(run_dir, "summary")["samples_per_insert"] == pytest.approx(1, abs=0.05)
    assert len(read_csv(run_dir, "evaluations")) == 20


def test_parameters_cross_once_per_host_and_frames_cross_compressed(cluster, train, run_dir):
    rounds = 10
    steps = rounds * 4 * 2 * 20  # Four groups of two environments, and unrolls of 20.
    before = cluster.bytes_to_worker(), cluster.bytes_from_worker()
    flags = "--env_name=Pong", "--group_size=2", f"--num_steps={steps}", "--num_actors=2"
    train(*ON_CLUSTER, *flags, env=cluster.variables).finish()
    parameter_bytes = 4 * 1_687_719
    sent = cluster.bytes_to_worker() - before[0]
    # Two actors and four groups got each round's parameters.
    assert rounds - 2 < sent / parameter_bytes < 1.5 * rounds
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


def test_a_population_on_two_hosts_gives_the_bits_of_a_local_one(cluster, command, tmp_path):
    def train(name, *flags):
        shared = "--env_name=own_task:Own-v0", "--size=2", "--num_steps=2000", "--parallel=2"
        population = "-m", "acmelite", "population", "impala", *shared, *flags
        run_dir = f"--run_dir={tmp_path / name}"
        return command(*population, run_dir, env=cluster.variables, cwd=cluster.private).finish()

    assert re.search(rf"slot/\d: on Ray host {WORKER}", train("ray", *ON_CLUSTER))
    assert "copies" in train("local")
    for member in ("member0", "member1"):
        assert result(tmp_path / "ray" / member) == result(tmp_path / "local" / member)


def test_the_variables_that_are_named_reach_every_node_and_no_others(cluster, train, run_dir):
    shell = cluster.variables | {"FIRST": "a b", "SECOND": "c,d", "THIRD": "e"}
    flags = "--num_actors=2", "--ray_variables=FIRST,SECOND"
    run = train(*ON_CLUSTER, *flags, env=shell)
    run.wait_for_steps(1)
    nodes = read_json(run_dir, "nodes")
    for label in ("learner", "actor/0", "actor/1"):
        found = psutil.Process(nodes[label]).environ()
        assert [found.get(name) for name in ("FIRST", "SECOND", "THIRD")] == ["a b", "c,d", None]
    run.process.send_signal(signal.SIGINT)
    run.finish(130)


def test_a_node_whose_host_another_job_fills_goes_to_one_with_room(cluster, command):
    output = command("-c", BESIDE_ANOTHER_JOB, ADDRESS, HEAD, env=cluster.variables).finish()
    assert f"Room: {WORKER}\n" in output and str({"only": WORKER}) in output


def test_the_slurm_script_counts_hosts_as_ray_lists_them(cluster):
    definition = re.search(r"all_joined\(\) .*", test_slurm_script.SCRIPT)[0]
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.defpath}"

    def all_joined(others):
        shell = cluster.variables | {"PATH": path, "head": HEAD, "others": str(others)}
        return not subprocess.run(["bash", "-c", f"{definition}; all_joined"], env=shell).returncode

    wait_until(lambda: all_joined(others=1) and not all_joined(others=2))


def test_a_sweep_spreads_over_the_gpus_without_being_told(command, run_dir, tmp_path):
    gpus = FakeGPUs(tmp_path, 2)
    flags = "--env_name=CartPole-v1", "--num_steps=100", "--seed=0-2", "--parallel=3"
    sweep = "-m", "acmelite", "sweep", "impala", "--launcher=ray", f"--run_dir={run_dir}", *flags
    command(*sweep, env=gpus.variables | {"RAY_OVERRIDE_RESOURCES": '{"GPU": 2}'}).finish()
    assert {seen for seen, _ in gpus.openings()} == {"0", "1"}
    assert [reserves for _, reserves in gpus.openings()] == [False] * 3


def test_central_inference_shares_the_only_gpu_with_the_learner(train, tmp_path):
    gpus = FakeGPUs(tmp_path, 1)
    flags = "--launcher=ray", "--inference=central", "--learner_devices=all", "--num_actors=1"
    shell = gpus.variables | {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}'}
    train(*flags, "--num_steps=100", env=shell).finish()
    assert gpus.openings() == [("0", False), ("0", False)]
