"""Twelve steps with no framework, for --phase step=__main__:step."""

import time


def step():
    time.sleep(0.01)


for _ in range(12):
    step()
