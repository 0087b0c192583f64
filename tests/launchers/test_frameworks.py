"""The manual's line for each launcher, under the real frameworks. Each program says which CPUs the kernel gave it."""

import shlex
import tempfile

import pytest
import yaml

from tests.launchers.host import GPUS, RUN, bound_gpus, documented
from tests.launchers.views import assert_same_views

pytestmark = pytest.mark.slow

CROSSED = {"CUDA_VISIBLE_DEVICES": "2,1"}  # Local rank 0 belongs on node 1, and local rank 1 on node 0.
DEEPSPEED_ON_CPUS = {"DS_ACCELERATOR": "cpu", "LOCAL_SIZE": "2"}  # It takes that for its number of devices.
FT_LAUNCHER = (
    "ft_launcher --nnodes 1 --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:29400 "
    "--ignore-missing-fault-tol-cfg train.py"
)


def assert_crossed(plain, bound):
    assert plain.cpus == {"0": [0, 1], "1": [0, 1]}, plain.log
    assert bound.cpus == {"0": [1], "1": [0]}, bound.log
    assert (bound_gpus(bound), bound.warnings) == (GPUS[1:3], []), bound.log
    assert [line["status"] for line in bound.lines] == ["following", "bound", "bound"]
    assert_same_views(plain, bound)


def test_script_that_calls_torchrun(host):
    host.program("plain")
    (host.folder / "train.sh").write_text("cd .\ntorchrun --nproc-per-node 2 train.py 'two words'\n")
    line = documented("calls torchrun")
    plain = host.run(line.removeprefix(RUN), **CROSSED)
    assert_crossed(plain, host.run(host.carried(line.removeprefix(RUN)), **CROSSED))


def test_accelerate(host):
    host.program("plain")
    host.install()
    line = documented("accelerate")
    assert_crossed(host.run(line.removeprefix(RUN), **CROSSED), host.run(line, **CROSSED))


def test_deepspeed(host):
    host.program("plain")
    host.install()
    line = documented("DeepSpeed")
    plain, bound = (host.run(each, **DEEPSPEED_ON_CPUS) for each in (line.removeprefix(RUN), line))
    # It shows its workers the first GPUs, whatever it was shown itself.
    assert (bound.cpus, bound_gpus(bound)) == ({"0": [0], "1": [0]}, GPUS[:2]), bound.log
    assert_same_views(plain, bound)


def test_ft_launcher(host):
    host.program("plain")
    plain = host.run(FT_LAUNCHER, **CROSSED)
    assert_crossed(plain, host.run(host.carried(FT_LAUNCHER), **CROSSED))


def test_plain_train_job(host):
    host.program("plain")
    host.install()
    command = yaml.safe_load(documented("TrainJob"))["command"]
    # Kubeflow Trainer hands torchrun its options as variables.
    pod = {"PET_NNODES": "1", "PET_NPROC_PER_NODE": "2", "PET_NODE_RANK": "0", "PET_MASTER_ADDR": "localhost"}
    result = host.run(shlex.join(command), **pod, PET_MASTER_PORT="29500", **CROSSED)
    assert (result.cpus, bound_gpus(result)) == ({"0": [1], "1": [0]}, GPUS[1:3]), result.log


def test_mp_spawn_by_the_methods_that_fork(host):
    host.program("spawns")
    methods = ["fork", "forkserver"]  # tests/real_programs has "spawn", under which each worker imports torch again.
    env = {"METHODS": " ".join(methods), "LAST_GPU": "3"}
    line = documented("mp.spawn").removeprefix(RUN)
    plain, bound = host.run(line, **env), host.run(host.carried(line), **env)
    workers = {f"{method} {index}": [1 - index] for method in methods for index in (0, 1)}
    assert (bound.cpus, bound.warnings) == ({**workers, "parent": [0, 1]}, []), bound.log
    assert bound_gpus(bound) == [GPUS[0]] * 2 + [GPUS[3]] * 2
    assert {line["rank"] for line in bound.lines} == {"unknown"}
    assert_same_views(plain, bound)


def test_lightning_with_bind_first_in_the_program(host):
    host.program("uses_lightning")
    host.install()
    result = host.run("python train.py", **CROSSED)
    assert (result.cpus, bound_gpus(result), result.warnings) == ({"0": [1], "1": [0]}, GPUS[1:3], []), result.log


def test_ray_actors(host):
    host.program("ray_driver", small_torch=True)
    host.install()
    start = documented("Ray, on each host")
    small = "--include-dashboard=false --disable-usage-stats --num-cpus=0 --object-store-memory=100000000"

    def job(start, *driver):
        with tempfile.TemporaryDirectory() as short:  # For its sockets.
            line = f"{start} {small}\npython train.py {shlex.join(driver)} >driver.log 2>&1 || ! cat driver.log"
            line += f"\ncat {short}/ray/session_latest/logs/worker-*.err"
            return host.run(
                line, RAY_TMPDIR=short, RAY_ADDRESS="auto", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", **CROSSED
            )

    host.run("ray get-auth-token --generate")
    hook = documented("Ray, from the driver")
    plain = job(start.removeprefix(RUN), "actor", "ray.init()", "hook", hook, "method", "ray.init()")
    placed = {"hook 1": [0], "hook 2": [1], "method 1": [0], "method 2": [1]}
    assert plain.cpus == {"actor 1": [0, 1], "actor 2": [0, 1], **placed}, plain.log
    assert (bound_gpus(plain), plain.warnings) == (sorted(GPUS[1:3] * 2), []), plain.log

    bound = job(start, "actor", "ray.init()")
    assert (bound.cpus, bound.warnings) == ({"actor 1": [0], "actor 2": [1]}, []), bound.log
    assert [line["rank"] for line in bound.lines if line["status"] == "bound"] == ["unknown"] * 2
    plain.views = {name: plain.views[name] for name in bound.views}
    # Each cluster has its own ports and folder, and Ray opens connections at its own pace.
    assert_same_views(plain, bound, unsteady=["argv", "RAY_RAYLET_PID", "RAY_TMPDIR", "descriptors"])
