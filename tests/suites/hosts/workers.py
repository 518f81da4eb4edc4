"""Calls an annotated library from two `multiprocessing` workers.

Usage: workers.py LIBRARY START_METHOD [parent-calls] [workers-report]
"""

import ctypes
import multiprocessing
import sys

library = ctypes.CDLL(sys.argv[1])


def work():
    library.on_host()
    library.on_host()
    if "workers-report" in sys.argv:
        library.report()


if __name__ == "__main__":
    if "parent-calls" in sys.argv:
        library.on_host()
    context = multiprocessing.get_context(sys.argv[2])
    workers = [context.Process(target=work) for _ in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    sys.exit(any(worker.exitcode for worker in workers))
