"""Parks its threads at known lines, and prints their stacks as Python itself sees them."""

import gc
import json
import os
import sys
import threading
import time

SECRET = "hunter2"


def frames_of(frame):
    own = {"function": frame.f_code.co_name, "file": frame.f_code.co_filename, "line": frame.f_lineno}
    return [*frames_of(frame.f_back), own] if frame.f_back else [own]


def items():
    yield sorted([1], key=lambda _: größe(SECRET))


def größe(secret):
    for _ in range(3):
        if secret:
            time.sleep(
                1000,
            )


class 模型:
    def __init__(self):
        for _ in items():
            pass


def 𠀀(depth):
    return 𠀀(depth - 1) if depth else 模型()


def is_parked(thread):
    """In that function, only the sleep lets another thread run."""
    return sys._current_frames()[thread.ident].f_code.co_name == "größe"


def report(main, other):
    while not (is_parked(main) and is_parked(other)):
        time.sleep(0.05)
    frames = sys._current_frames()
    print(json.dumps({str(t.native_id): frames_of(frames[t.ident]) for t in (main, other)}), flush=True)


def park():
    sys.setswitchinterval(1000)
    other = threading.Thread(target=größe, args=[SECRET], daemon=True)
    other.start()
    threading.Thread(target=report, args=[threading.main_thread(), other], daemon=True).start()
    𠀀(150)


class Slow:
    def __del__(self):
        print("{}", flush=True)
        while True:
            pass


def collect():
    cycle = Slow()
    cycle.self = cycle
    del cycle
    gc.collect()


def inner():
    return sum(n for n in range(3))


def left():
    return inner()


def right():
    return [inner() for _ in range(2)]


def churn():
    print("{}", flush=True)
    while True:
        left()
        right()


def relay(depth):
    for item in relay(depth - 1) if depth else range(100):  # noqa: UP028 (each level is to yield for itself)
        yield item


def generate():
    print("{}", flush=True)
    while True:
        list(relay(3))


def tell_lines():
    """Prints each code object of a large module, with the line of each instruction that starts one."""
    import argparse
    import dis

    with open(argparse.__file__, encoding="utf-8") as source:
        codes = [compile(source.read() + "\n" * 300 + "x = (1,\n" + "\n" * 300 + "len)", "", "exec")]
    for code in codes:
        codes.extend(inner for inner in code.co_consts if hasattr(inner, "co_code"))
        table = code.co_linetable if hasattr(code, "co_linetable") else code.co_lnotab
        starts = [[offset, line] for offset, line in dis.findlinestarts(code) if line is not None]
        print(json.dumps({"table": list(table), "first": code.co_firstlineno, "starts": starts}))
    sys.stdout.flush()
    os._exit(0)


globals()[sys.argv[1]]()
