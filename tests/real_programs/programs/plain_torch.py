"""The ways in which a process with no launcher picks its GPUs in plain torch."""

import inspect
import io
import multiprocessing
import os
import pickle
import sysconfig
import threading
from importlib.util import find_spec

import threadpoolctl
import torch
import torch._dynamo  # Every optimizer imports this, which takes seconds. Here the cases share that cost.
from training import WIDTH, new_loader, new_model, train, train_on
from truth import CPUS_AT_START, CPUS_BESIDE, EVERY_GPU, FIRST, LAST, report, run_side_by_side, say

POOL_AT_START = torch.get_num_threads()


def uses_no_gpu():
    train_on("cpu")
    say("GPUs:", torch.cuda.device_count(), torch.cuda.is_available(), torch.cuda.get_device_name(LAST))
    report("uses_no_gpu", uses=[])


def moves_its_model():
    _model = train_on(LAST)
    report("moves_its_model", uses=[LAST])


def only_selects():
    torch.cuda.set_device(LAST)
    report("only_selects", uses=[], beside=[LAST])


def selects_through_accelerator():
    torch.accelerator.set_device_index(LAST)
    report("selects_through_accelerator", uses=[], beside=[LAST])


def works_inside_a_device_block():
    with torch.cuda.device(LAST):
        _model = train_on("cuda")
    report("works_inside_a_device_block", uses=[LAST])


def sets_a_stream():
    torch.cuda.set_stream(torch.cuda.Stream(LAST))
    _model = train_on("cuda")
    report("sets_a_stream", uses=[LAST])


def selects_one_and_uses_another():
    torch.cuda.set_device(FIRST)
    _model = train_on(LAST)
    report("selects_one_and_uses_another", uses=[LAST])


def sets_the_default_device():
    torch.set_default_device(f"cuda:{LAST}")
    _model = new_model()
    report("sets_the_default_device", uses=[LAST])


def builds_on_meta_first():
    with torch.device("meta"):
        model = new_model()
    report("builds_on_meta_first, before", uses=[])
    model.to_empty(device=LAST)[0].reset_parameters()
    report("builds_on_meta_first", uses=[LAST])


def loads_a_whole_model():
    torch.save(new_model(), saved := io.BytesIO())
    _model = torch.load(io.BytesIO(saved.getvalue()), map_location=f"cuda:{LAST}", weights_only=False)
    report("loads_a_whole_model", uses=[LAST])


def loads_a_scripted_model():
    torch.jit.save(torch.jit.script(new_model()), saved := io.BytesIO())
    _model = torch.jit.load(io.BytesIO(saved.getvalue()), map_location=f"cuda:{LAST}")
    report("loads_a_scripted_model", uses=[LAST])


def has_only_an_optimizer():
    weights = torch.ones(WIDTH, device=LAST, requires_grad=True)
    report("has_only_an_optimizer, before", uses=[LAST], beside=[])
    torch.optim.SGD([weights], lr=0.1)
    report("has_only_an_optimizer", uses=[LAST])


def uses_only_gpu_0():
    torch.cuda.set_device(FIRST)
    _model = train_on(FIRST)
    report("uses_only_gpu_0", uses=[FIRST], beside=[])


def builds_a_fake_model():
    torch.cuda.init()
    with torch._subclasses.FakeTensorMode():
        torch.nn.Linear(WIDTH, WIDTH, device=f"cuda:{LAST}")
    say("A fake model moves nothing:", sorted(os.sched_getaffinity(0)) == CPUS_AT_START)


def has_unusual_modules():
    calls = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), keywords=None):
            calls.append(function.__name__)
            return super().__torch_function__(function, types, arguments, keywords)

    model = torch.nn.ModuleList([torch.nn.LazyLinear(4), torch.jit.script(torch.nn.Linear(4, 4)), None]).to(LAST)
    model.extra = torch.nn.Parameter(torch.ones(4, device=LAST).as_subclass(Watched))
    copied = pickle.loads(pickle.dumps(new_model()))
    say("Calls of a subclass:", calls, "Signature:", inspect.signature(copied.to))
    say("Pickled:", pickle.loads(pickle.dumps([torch.__spec__.name, torch.nn.Module.to]))[1] is torch.nn.Module.to)
    say("The spec:", type(pickle.loads(pickle.dumps(torch.__spec__)).loader).__name__)
    report("has_unusual_modules", uses=[LAST])


def leaves_a_scalar_on_another_gpu():
    _model, _scalar = train_on(LAST), torch.ones(1, device=FIRST)
    report("leaves_a_scalar_on_another_gpu", uses=[FIRST, LAST], beside=[LAST])


def imports_in_another_thread_meanwhile():
    """An old threadpoolctl would deadlock with the dynamic loader's lock."""
    names = ("_sqlite3", "_curses", "_csv", "_elementtree", "_multibytecodec", "_codecs_jp", "_lsprof", "readline")
    thread = threading.Thread(target=lambda: [find_spec(name) and __import__(name) for name in names])
    thread.start()
    torch.cuda.set_device(LAST)
    thread.join()
    report("imports_in_another_thread_meanwhile", uses=[], beside=[LAST])


def reorders_the_gpus_after_counting_them():
    torch.cuda.device_count()
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(reversed(CPUS_BESIDE))
    _model = train_on(LAST)
    report("reorders_the_gpus_after_counting_them", uses=[LAST])


def pins_memory_first():
    """With no GPU selected, pinning leaves an empty context on GPU 0."""
    _batch = torch.ones(WIDTH).pin_memory()
    report("pins_memory_first, before", uses=[])
    _model = train_on(LAST)
    report("pins_memory_first", uses=[LAST])


def uses_two_gpus():
    _models = train_on(FIRST), train_on(LAST)
    report("uses_two_gpus", uses=[FIRST, LAST])


def adds_a_second_gpu_later():
    _first = train_on(LAST)
    report("adds_a_second_gpu_later, before", uses=[LAST])
    _second = train_on(FIRST)
    report("adds_a_second_gpu_later", uses=[FIRST, LAST])


def uses_each_gpu_in_turn():
    models = []
    for gpu in EVERY_GPU:
        torch.cuda.set_device(gpu)
        models.append(train_on("cuda"))
    report("uses_each_gpu_in_turn", uses=EVERY_GPU)


def data_parallel():
    _model = train(torch.nn.DataParallel(new_model().cuda()), "cuda", [torch.ones(8 * len(EVERY_GPU), WIDTH)])
    report("data_parallel", uses=EVERY_GPU)


def frees_its_memory():
    model = train_on(LAST)
    report("frees_its_memory, before", uses=[LAST])
    del model
    torch.cuda.empty_cache()
    report("frees_its_memory", uses=[LAST])


def forks_a_loader_at_once():
    loader = new_loader(num_workers=1, persistent_workers=True, pin_memory=True)
    _model = train_on(LAST, loader)
    [worker] = multiprocessing.active_children()
    report("forks_a_loader_at_once", uses=[LAST], helpers=[worker.pid])


def trains_in_a_thread():
    models = []
    thread = threading.Thread(target=lambda: models.append(train_on(LAST)))
    thread.start()
    thread.join()
    report("trains_in_a_thread", uses=[LAST])


def pool_sizes():
    return {
        "torch": torch.get_num_threads(),
        "pools": [pool["num_threads"] for pool in threadpoolctl.threadpool_info()],
    }


def computes_on_the_cpu_after_selecting():
    torch.cuda.set_device(LAST)
    torch.ones(512, 512).sum()
    report("computes_on_the_cpu_after_selecting", uses=[], beside=[LAST], notes=pool_sizes)


def computes_on_the_cpu_after_using():
    torch.ones(512, 512).sum()
    _model = train_on(LAST)
    report("computes_on_the_cpu_after_using", uses=[LAST], notes=pool_sizes)


def computes_in_a_thread_after_selecting():
    """The main thread runs no Python code meanwhile."""

    def work():
        torch.ones(512, 512).sum()
        torch.cuda.set_device(LAST)
        report("computes_in_a_thread_after_selecting", uses=[], beside=[LAST], notes=pool_sizes)

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


def computes_after_widening():
    torch.cuda.set_device(LAST)
    _models = train_on(LAST), train_on(FIRST)
    say("The pool has grown again:", torch.get_num_threads() == POOL_AT_START)
    report("computes_after_widening", uses=[FIRST, LAST], notes=pool_sizes)


def computes_after_a_library_restored_the_pool():
    size = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_num_threads(size)
    torch.cuda.set_device(LAST)
    report("computes_after_a_library_restored_the_pool", uses=[], beside=[LAST], notes=pool_sizes)


def sizes_its_own_pool():
    size = os.cpu_count() + 1
    torch.set_num_threads(size)
    torch.cuda.set_device(LAST)
    report("sizes_its_own_pool", uses=[], beside=[LAST])
    say("The pool keeps its size:", torch.get_num_threads() == size)


def joins_every_thread():
    _model = train_on(LAST)
    report("joins_every_thread", uses=[LAST])
    say("Threads:", [thread.name for thread in threading.enumerate()])
    for thread in threading.enumerate():
        if thread is not threading.current_thread():
            thread.join()


def selects_inside_compile():
    @torch.compile(backend="eager")
    def step(batch):
        torch.cuda.set_device(LAST)
        return batch.cuda() + 1

    _result = step(torch.ones(WIDTH))
    report("selects_inside_compile", uses=[LAST])
    traced = {code().co_filename for code in torch._dynamo.convert_frame.input_codes.seen if code()}
    libraries = (torch.__path__[0], sysconfig.get_path("stdlib"), "<string>")
    say("Dynamo traced:", sorted({os.path.basename(path) for path in traced if not path.startswith(libraries)}))


def moves_a_model_inside_compile():
    layer = new_model().to(LAST)

    @torch.compile(backend="eager", fullgraph=True)
    def step(batch):
        return layer(batch) + torch.nn.ParameterList([layer[0].bias])[0]

    @torch.compile(backend="eager")
    def moving_step(batch):
        return layer.to(LAST)(batch)

    for function in (step, moving_step):
        torch._dynamo.utils.counters.clear()
        try:
            function(torch.ones(WIDTH, device=LAST))
        except torch._dynamo.exc.Unsupported:
            say(function.__name__, "needs a graph break")
        say(function.__name__, "has graphs:", torch._dynamo.utils.counters["stats"]["unique_graphs"])
    report("moves_a_model_inside_compile", uses=[LAST])


run_side_by_side(
    uses_no_gpu,
    moves_its_model,
    only_selects,
    selects_through_accelerator,
    works_inside_a_device_block,
    sets_a_stream,
    selects_one_and_uses_another,
    sets_the_default_device,
    reorders_the_gpus_after_counting_them,
    pins_memory_first,
    leaves_a_scalar_on_another_gpu,
    uses_two_gpus,
    adds_a_second_gpu_later,
    builds_on_meta_first,
    loads_a_whole_model,
    loads_a_scripted_model,
    has_only_an_optimizer,
    uses_only_gpu_0,
    builds_a_fake_model,
    has_unusual_modules,
    imports_in_another_thread_meanwhile,
    uses_each_gpu_in_turn,
    data_parallel,
    frees_its_memory,
    forks_a_loader_at_once,
    trains_in_a_thread,
    computes_on_the_cpu_after_selecting,
    computes_on_the_cpu_after_using,
    computes_in_a_thread_after_selecting,
    computes_after_widening,
    computes_after_a_library_restored_the_pool,
    sizes_its_own_pool,
    joins_every_thread,
    moves_a_model_inside_compile,
    selects_inside_compile,
)
report("parent", uses=[])
