"""plain.py NAME takes 50 steps with no framework, in which NAME is slow: "read" or "update".

gpuprof sees its steps only through --phase. FIXED=1 in its environment makes it its own twin.
"""

import os
import sys
import time

SLOW = "" if "FIXED" in os.environ else sys.argv[1]


def read() -> None:
    time.sleep(0.06 if SLOW == "read" else 0)


def update() -> None:
    time.sleep(0.1 if SLOW == "update" else 0)
    time.sleep(0.002)


for _ in range(50):
    read()
    update()
