"""Letting the idle workers of a `multiprocessing.Pool` end by themselves, so that they finish their records.

`with Pool()` ends by killing its workers, even when all their work is done.
"""

import functools
import time
from types import ModuleType
from typing import Any

_PATIENCE_SECONDS = 60


def install(module: ModuleType) -> None:
    terminate = module.Pool.terminate

    @functools.wraps(terminate)
    def terminate_gently(pool: Any) -> None:
        if pool._state == module.RUN and not pool._cache and not isinstance(pool, module.ThreadPool):
            workers, deadline = list(pool._pool), time.monotonic() + _PATIENCE_SECONDS
            pool.close()
            for worker in workers:
                worker.join(max(0, deadline - time.monotonic()))
        terminate(pool)

    module.Pool.terminate = terminate_gently
