"""Gets JAX ready while the command reads and grounds."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress

import platformdirs

_pending: list[Future[None]] = []


@contextmanager
def import_jax_meanwhile() -> Iterator[None]:
    with ThreadPoolExecutor(1) as pool:
        _pending[:] = [pool.submit(_import_jax)]
        yield


def wait_for_jax() -> None:
    for future in _pending:
        future.result()


def _import_jax() -> None:
    import jax

    from ..hinge import _map_state  # noqa: F401

    if jax.config.jax_compilation_cache_dir is None:  # pyright: ignore[reportAttributeAccessIssue]
        folder = platformdirs.user_cache_path("pgmjax")
        with suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)  # cached programs are trusted code
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.jit(lambda x: x + 1)(1)  # the compiler, too, is slow to start


@contextmanager
def compiling_roughly() -> Iterator[None]:
    """Saves a third of the compiling, for code that then runs three times as long."""
    import jax

    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    try:
        yield
    finally:
        jax.config.update("jax_disable_most_optimizations", before)


@contextmanager
def timing_compilation() -> Iterator[Callable[[], float]]:
    """Yields a function for the seconds that JAX has spent tracing and compiling."""
    import jax

    spans: list[tuple[float, float]] = []

    def record(event: str, start_time: float, end_time: float, **_: object) -> None:
        if event.startswith("/jax/core/compile/"):
            # An outer trace ends after the inner ones that it contains.
            spans[:] = [span for span in spans if span[0] < start_time] + [(start_time, end_time)]

    jax.monitoring.register_event_time_span_listener(record)
    try:
        yield lambda: sum(end - start for start, end in spans)
    finally:
        jax.monitoring.unregister_event_time_span_listener(record)
