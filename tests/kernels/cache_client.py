"""A process that asks for one kernel from several threads at once, and reports what it got."""

import hashlib
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from xla_linalg_backends.cuda import compiler
from xla_linalg_backends.cuda.source import Source


def main(entry, body, threads):
    together = threading.Barrier(threads)

    def fetch(_):
        together.wait()
        return hashlib.sha256(compiler.cubin(Source(entry, body), 90)).hexdigest()

    print("ready", flush=True)
    sys.stdin.read()  # The test releases all of its processes together.
    with (
        mock.patch.object(compiler, "compile_afresh", wraps=compiler.compile_afresh) as compile_,
        ThreadPoolExecutor(threads) as pool,
    ):
        digests = list(pool.map(fetch, range(threads)))
    print(json.dumps({"compiled": compile_.called, "digests": digests}))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
