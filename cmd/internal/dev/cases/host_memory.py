"""Jobs whose memory on the host grows. They are run as those of cpu.py are."""

from __future__ import annotations

from cpu import case, loader, main, train


@case
def workers_copy_a_list() -> None:
    notes = [bytes(400) + str(i).encode() for i in range(900_000)]
    train(loader(300, lambda i: sum(len(note) for note in notes[i // 3 * 9000 :][:9000]), num_workers=3))


if __name__ == "__main__":
    main()
