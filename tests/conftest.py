import gc
import itertools
import os

import jax
import pytest

from pgmjax.cli import main

_TESTS_RUN = itertools.count(1)

gc.set_threshold(200_000, 50, 100)  # tracing makes many objects and little garbage
if jax.__version_info__ < (0, 11):
    # These compile in half the time. The run on the newest JAX, and the benchmarks, use its defaults.
    quick = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    os.environ.setdefault("XLA_FLAGS", quick)


@pytest.fixture(scope="session", autouse=True)
def _shared_compilations(tmp_path_factory):
    """Workers share a compilation cache, which also keeps the command out of the user's own."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if base.name.startswith("popen-") else base) / "compiled"
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.3)


@pytest.fixture(autouse=True)
def _quick_compilation(request):
    """Most tests spend their time in LLVM, on programs that then run for a millisecond."""
    jax.config.update("jax_disable_most_optimizations", not request.node.get_closest_marker("optimised"))


@pytest.fixture(autouse=True)
def _bounded_programs():
    """Each compiled program holds memory mappings, of which Linux allows a process only 65,530."""
    if next(_TESTS_RUN) % 100 == 0:
        jax.clear_caches()


@pytest.fixture(params=["float32", "float64"])
def precision(request):
    with jax.enable_x64(request.param == "float64"):
        yield request.param


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs `pgmjax` and returns its status, standard output and standard error."""
    monkeypatch.setenv("PGMJAX_PROGRESS", "0")  # it would appear only when the machine is busy

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
