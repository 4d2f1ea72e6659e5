"""Which copies and stream operations wait, and what the queue model is told."""

import pytest
import torch
from torch.utils.data import DataLoader

import syncbench
from syncbench._events import EventRecord, Launch, StreamWait, Wait
from tests.sim.observe import kinds, only

pytestmark = pytest.mark.usefixtures("sim")


def pinned(*shape):
    return torch.empty(shape, pin_memory=True)


def pageable_download_then(wait):
    return lambda x: (torch.empty(4).copy_(x, non_blocking=True), wait())


def stream_wait():
    torch.cuda.current_stream().synchronize()


COPIES = {
    "upload": (lambda x: torch.ones(4).cuda(), ["upload"]),
    "upload from pinned": (lambda x: x.copy_(pinned(4)), ["upload"]),
    "non_blocking upload": (lambda x: torch.ones(4).to("cuda", non_blocking=True), []),
    "literal": (lambda x: torch.tensor(1.0, device="cuda"), ["upload"]),
    "download": (lambda x: x.cpu(), ["download"]),
    "tolist": (lambda x: x.tolist(), ["download"]),
    "forced numpy": (lambda x: x.numpy(force=True), ["download"]),
    "empty": (lambda x: (x[:0].cpu(), x[:0].tolist()), []),
    "on the device": (lambda x: (x.double(), x.to("cuda:1")), []),
    "non_blocking download": (lambda x: x.to("cpu", non_blocking=True), []),
    "into pinned": (lambda x: pinned(4).copy_(x, non_blocking=True), []),
    "into strided pinned": (lambda x: pinned(8)[::2].copy_(x, non_blocking=True), ["download"]),
    "into pageable": (pageable_download_then(list), ["download"]),
    "into pageable, stream wait": (pageable_download_then(stream_wait), ["download"]),
    "into pageable, device wait": (pageable_download_then(torch.cuda.synchronize), ["download", "explicit"]),
    "foreach": (lambda x: torch._foreach_copy_([pinned(4), pinned(4)], [x, x]), ["download"] * 2),
    "storage": (lambda x: x.untyped_storage().cpu(), ["download"]),
    "elements": (lambda x: (torch.tensor([x[0], x[1]]), torch.Tensor([x[2]])), ["read"] * 3),
    "event never recorded": (lambda x: torch.cuda.Event().synchronize(), []),
    "query": (lambda x: torch.cuda.current_stream().record_event().query(), []),
    "accelerator": (
        lambda x: (torch.accelerator.synchronize(), torch.Stream("cuda").synchronize()),
        ["explicit"] * 2,
    ),
}


@pytest.mark.parametrize("name", COPIES)
def test_waits(name):
    call, expected = COPIES[name]
    x = torch.ones(4, device="cuda")
    assert kinds(lambda: call(x)) == expected


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_loader_with_workers_pins_its_batches():
    batches = list(DataLoader(torch.arange(4.0), batch_size=2, num_workers=1, pin_memory=True))
    assert [(batch.is_pinned(), batch.tolist()) for batch in batches] == [(True, [0, 1]), (True, [2, 3])]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_cannot_use_the_device():
    torch.ones(1, device="cuda")
    with pytest.raises(RuntimeError, match="forked subprocess"):
        list(
            DataLoader(
                [0],
                num_workers=1,
                collate_fn=lambda batch: torch.tensor(batch).cuda(),
                multiprocessing_context="fork",
            )
        )


def test_the_programs_own_sync_debug_mode_works():
    x = torch.ones(1, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    with pytest.raises(RuntimeError, match="synchronizing CUDA operation"):
        x.item()
    torch.cuda.set_sync_debug_mode("warn")
    with pytest.warns(UserWarning, match="synchronizing CUDA operation") as caught:
        x.item()
    assert caught[0].filename == __file__


def test_launches_carry_their_size(events):
    left, right = torch.empty(2, 3, device="cuda").half(), torch.empty(3, 5, device="cuda").half()
    image, kernel = torch.empty(1, 2, 4, 4, device="cuda"), torch.empty(3, 2, 3, 3, device="cuda")
    events.clear()
    (left @ right).t()
    torch.conv2d(image, kernel)
    torch.ones(8).add(1).to("cuda", non_blocking=True)
    syncbench.device_work(2)
    product, *_, convolution, upload, work = events
    assert (product.flops, product.nbytes, product.precision) == (2 * 2 * 3 * 5, 2 * (6 + 15 + 10), "half")
    assert convolution.flops == 2 * (3 * 2 * 2) * (4 * 3 * 3)  # its two channels fill a vector of four
    assert (upload.nbytes, upload.crosses_bus, work.device_us) == (32, True, 2000)


def test_launches_are_described_only_on_request(sim, events):
    sim.session.wants_launches = False
    torch.ones(4, device="cuda").double().cpu()
    assert [(type(event), event.nbytes) for event in events] == [(Wait, 32)]


def test_streams_and_events_reach_the_queue_model(events):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        assert torch.cuda.current_stream() == side != torch.cuda.default_stream()
        torch.ones(1, device="cuda")
    done = side.record_event()
    done.wait()
    done.synchronize()
    assert [type(event) for event in events] == [Launch, EventRecord, StreamWait, Wait]
    assert [event.stream for event in events] == [side.stream_id, side.stream_id, 0, 0]
    assert {event.event for event in events[1:]} == {done.cuda_event}
    assert only(events, Wait)[0].scope == "event"


def test_only_the_device_counts_as_a_use_of_it(sim):
    before = sim.device_uses()
    torch.ones(2).add(1).sum().item()
    assert sim.device_uses() == before
    torch.ones(2).cuda()
    assert sim.device_uses() > before
