"""A stand-in for NVIDIA's device plugin: the guest's four GPUs with their NUMA nodes, and the stand-in driver."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from tests.kubelet.support.protocol import reader, writer
from tests.kubelet.support.runtime import DRIVER_PROGRAMS
from tests.support.guest import GPUS
from tests.support.standins import fake_gpus

GPU_NODES = dict(zip(GPUS, (0, 0, 1, 1), strict=True))


def _list_and_watch(_, context):
    hung_up = threading.Event()
    context.add_callback(hung_up.set)
    devices = [{"id": gpu, "health": "Healthy", "topology": {"nodes": [{"id": n}]}} for gpu, n in GPU_NODES.items()]
    yield {"devices": devices}
    hung_up.wait()


def _prefer_the_lowest(request, _):
    """Among equally aligned devices, the kubelet itself would pick at random."""
    (choice,) = request.containers
    in_order = dict.fromkeys([*choice.required, *sorted(choice.available)])
    return {"containers": [{"ids": list(in_order)[: choice.count]}]}


@contextlib.contextmanager
def device_plugin(port, standins):
    # NVIDIA's runtime gives a container both the driver's library and nvidia-smi.
    folders = {"/driver": standins.nvml, DRIVER_PROGRAMS: standins.smi}
    mounts = [{"container_path": path, "host_path": str(source), "read_only": True} for path, source in folders.items()]

    def allocate(request, _):
        (container,) = request.containers
        variables = {"FAKE_GPUS": fake_gpus(sorted(container.ids)), "LD_LIBRARY_PATH": "/driver"}
        grant = {"variables": [{"name": name, "value": value} for name, value in variables.items()], "mounts": mounts}
        return {"containers": [grant]}

    def method(function, question, answer, kind=grpc.unary_unary_rpc_method_handler):
        return kind(function, reader(question), writer(answer))

    methods = {
        "GetDevicePluginOptions": method(lambda *_: {"has_preference": True}, "Empty", "Options"),
        "ListAndWatch": method(_list_and_watch, "Empty", "Devices", grpc.unary_stream_rpc_method_handler),
        "GetPreferredAllocation": method(_prefer_the_lowest, "Choices", "IdsByContainer"),
        "Allocate": method(allocate, "IdsByContainer", "Grants"),
    }
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
    server.add_insecure_port(f"127.0.0.1:{port}")
    server.start()
    try:
        yield
    finally:
        server.stop(0).wait()
