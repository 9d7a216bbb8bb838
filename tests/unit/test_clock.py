"""The clock of deadlines, on a made-up monotonic clock."""

import pytest

from moorage.runtime import clock as module


class Machine:
    def __init__(self):
        self.real = self.cpu = 0.0

    def monotonic(self):
        return self.real

    def process_time(self):
        return self.cpu


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.setattr(module, "time", machine := Machine())
    return machine


@pytest.fixture
def clock(machine):
    return module.Clock()


def test_a_freeze_with_no_signal_is_left_out_each_time(machine, clock):
    for _ in range(3):
        machine.real += clock.next_look(1)
        before = clock.now()
        clock.next_look(1)
        machine.real += 100
        assert clock.now() == pytest.approx(before)
    assert before > 1


def test_a_signalled_stop_is_left_out_though_no_look_was_missed(machine, clock):
    clock.next_look(60)
    machine.real += 2
    assert clock.now() == 2
    machine.real += 5
    clock._note_continued()
    assert clock.now() == 2


def test_a_long_rest_is_no_stop(machine, clock):
    clock.next_look(1)
    clock.rest()
    machine.real += 100
    assert clock.now() == 100


def test_computing_is_no_stop(machine, clock):
    clock.next_look(1)
    machine.real = machine.cpu = 10
    assert clock.now() == 10


def test_time_passes_for_a_process_that_is_always_late(machine, clock):
    for _ in range(10):
        clock.next_look(1)
        machine.real += 3
    assert clock.now() == 27


def test_time_passes_for_a_process_that_is_stopped_again_and_again(machine, clock):
    for _ in range(100):
        stops_at = machine.real + 0.1
        while (look := machine.real + clock.next_look(1)) < stops_at:
            machine.real = look
        machine.real = stops_at + 1
        clock._note_continued()
    assert 5 < clock.now() <= 10
