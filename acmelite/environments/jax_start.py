"""Lets code that makes JAX arrays run before a run has set JAX up.

The first array starts JAX, and XLA then keeps its number of threads, on which sums depend. gymnax,
pgx and many modules of users make arrays as soon as they are imported.
"""

import contextlib
import os
import sys
from collections.abc import Iterator

from acmelite.system import accelerators

_AS_IN_A_RUN = {"PJRT_NPROC": "1", **accelerators.MEMORY_ON_DEMAND}


def _is_running() -> bool:
    bridge = sys.modules.get("jax._src.xla_bridge")  # No public function tells without starting it.
    return bridge is not None and bridge.backends_are_initialized()


@contextlib.contextmanager
def as_in_a_run() -> Iterator[None]:
    """If JAX starts inside the block, it has the threads and the memory that a run would give it.

    The variables then stay set, which tells the run how JAX was started.
    """
    if _is_running():
        yield
        return
    added = {name: value for name, value in _AS_IN_A_RUN.items() if name not in os.environ}
    os.environ.update(added)
    if "jax" in sys.modules:
        sys.modules["jax"].config.update("jax_cpu_enable_async_dispatch", False)
    try:
        yield
    finally:
        if not _is_running():
            for name in added:
                del os.environ[name]
