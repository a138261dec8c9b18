"""Four threads make and destroy verbs objects, at random times."""

import random
import threading
import time

from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.pd import PD


def work(context):
    for _ in range(20):
        time.sleep(random.random())
        with PD(context), CQ(context, random.randint(1, 99)):
            sum(range(random.randint(1, 100_000)))


with Context(name="sim0") as shared:
    threads = [threading.Thread(target=work, args=(shared,)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
