"""What torch.distributed can do on three simulated cards, with links of 1 GB/s. The ranks are forked."""

import os
import sys
import unittest

import torch
import torch.distributed as dist
from timeline import MS, named, watched

RANKS = 3
CYCLES_PER_MS = 1_980_000


def on_card(*values):
    return torch.tensor(values).cuda()


class Ranks(unittest.TestCase):
    def from_all(self, value):
        """The ranks compare notes through Gloo."""
        values = [None] * RANKS
        dist.all_gather_object(values, value, group=notes)
        return values

    def kernel_of(self, name, operation):
        with watched() as runs:
            operation()
            torch.cuda.synchronize()
        (kernel,) = named("nccl", runs)
        self.assertEqual((kernel.name, kernel.card), ("ncclDevKernel_" + name, rank))
        return kernel

    def test_collective_ends_after_the_last_rank_and_the_transfer(self):
        megabytes = torch.empty(3_000_000, dtype=torch.uint8, device="cuda")
        torch.cuda._sleep(30 * rank * CYCLES_PER_MS)
        kernels = self.from_all(self.kernel_of("AllReduce", lambda: dist.all_reduce(megabytes)))
        (end,) = {kernel.end for kernel in kernels}
        # A ring moves 2(n-1)/n of the bytes.
        self.assertAlmostEqual(end - max(kernel.start for kernel in kernels), 4 * MS, delta=MS / 50)

    def test_broadcast_carries_the_roots_values(self):
        message = on_card(rank, 10 + rank)
        self.kernel_of("Broadcast", lambda: dist.broadcast(message, src=1))
        self.assertEqual(message.tolist(), [1, 11])

    def test_send_waits_for_its_receive(self):
        message, kernel = on_card(10 + rank), None
        if rank == 0:
            kernel = self.kernel_of("SendRecv", lambda: dist.send(message, 2))
        elif rank == 2:
            torch.cuda._sleep(30 * CYCLES_PER_MS)
            kernel = self.kernel_of("SendRecv", lambda: dist.recv(message, 0))
        self.assertEqual(self.from_all(message.item()), [10, 11, 10])
        send, _, receive = self.from_all(kernel)
        self.assertGreater(send.end, receive.start)

    def test_group_lets_every_rank_send_first(self):
        received = on_card(-1)
        ring = [
            dist.P2POp(dist.isend, on_card(rank), (rank + 1) % RANKS),
            dist.P2POp(dist.irecv, received, (rank - 1) % RANKS),
        ]
        self.kernel_of("SendRecv", lambda: dist.batch_isend_irecv(ring)[0].wait())
        self.assertEqual(received.item(), (rank - 1) % RANKS)

    def test_all_to_all(self):
        sent, received = on_card(*(10 * rank + peer for peer in range(RANKS))), on_card(0, 0, 0)
        self.kernel_of("SendRecv", lambda: dist.all_to_all_single(received, sent))
        self.assertEqual(received.tolist(), [rank, 10 + rank, 20 + rank])

    def test_uneven_all_to_all(self):
        sent, received = on_card(*[rank] * RANKS * (rank + 1)), on_card(*[-1] * 6)
        dist.all_to_all_single(received, sent, [1, 2, 3], [rank + 1] * RANKS)
        self.assertEqual(received.tolist(), [0, 1, 1, 2, 2, 2])

    def test_split_group_does_not_wait_for_others(self):
        splits = dist.group.WORLD._get_backend(torch.device("cuda")).comm_split_count
        before = splits()
        ends, message = dist.new_group([0, 2]), on_card(rank)
        if rank != 1:
            self.assertEqual(splits(), before + 1)
            dist.broadcast(message, src=2, group=ends)
        self.assertEqual(self.from_all(message.item()), [2, 1, 2])


children = []
for rank in range(RANKS):
    if pid := os.fork():
        children.append(pid)
        continue
    torch.cuda.set_device(rank)
    store = f"file://{os.environ['SIMCARD_DIR']}/store"
    dist.init_process_group("nccl", store, rank=rank, world_size=RANKS, device_id=rank)
    notes = dist.new_group(backend="gloo")
    os._exit(not unittest.main(exit=False, failfast=True, verbosity=2).result.wasSuccessful())

while children:
    pid, status = os.wait()
    children.remove(pid)
    if status:
        for pid in children:
            os.kill(pid, 9)
        sys.exit(1)
