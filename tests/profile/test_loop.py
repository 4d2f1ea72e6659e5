"""The loop finder, the journal and its reader, in this process."""

import os
from contextlib import suppress

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import syncbench
from syncbench._capture import backends
from syncbench._capture.journal import SETTINGS_VARIABLE, Settings
from syncbench._capture.recorder import LimitReached, Recorder
from syncbench._capture.steps.hooks import StepHooks
from syncbench._options import RunOptions
from syncbench._profile.assembly import assemble
from syncbench._profile.journals import journals_in, read_process


@pytest.fixture
def record(tmp_path_factory, monkeypatch):
    monkeypatch.setenv(SETTINGS_VARIABLE, "")  # so that the recorder's change to it is undone

    def record(program, max_updates=None):
        folder = tmp_path_factory.mktemp("journals")
        options = RunOptions(backend="sim", max_updates=max_updates)
        settings = Settings(folder=str(folder), working_directory=os.getcwd(), options=options)
        with backends.running("sim") as backend:
            recorder = Recorder(settings, backend)
            torch.manual_seed(0)
            with backend.session.listening(recorder.event), StepHooks(recorder).installed():
                with suppress(LimitReached):
                    program()
                recorder.finish(None)
        return assemble([read_process(path, name="a", variant="b") for path in journals_in(folder)], options)

    return record


def trainee(optimizer=torch.optim.SGD, **options):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1)).cuda()
    return model, optimizer(model.parameters(), lr=0.1, **options)


def loss_of(model):
    return model(torch.ones(2, 4, device="cuda")).sum()


def site(run, text):
    (found,) = [site for site in run.sites if text in site.statement]
    return found


def test_micro_batches_updates_and_phases_are_told_apart(record):
    def program():
        model, optimizer = trainee()
        for batch in range(1, 14):
            inputs = torch.ones(2, 4).cuda()
            loss = model(inputs).sum()
            loss.backward()
            if batch % 2 == 0:
                optimizer.step()
            if batch % 6 == 0:
                loss.item()
        model[0].weight.tolist()

    run = record(program)
    assert (run.training.micro_batches, run.training.updates, run.training.leftover_micro_batches) == (
        13,
        6,
        1,
    )
    assert (run.steps, run.step_basis, run.syncs_per_step) == (6, "update", 2)
    assert site(run, "inputs =").phases == {"first": 2, "steady": 10, "teardown": 1}
    assert site(run, "item").periodic_steps == [3, 6]
    assert site(run, "tolist").phases == {"teardown": 1}
    assert site(run, "inputs =").blocked_us > 0
    assert site(run, "tolist").blocked_us is None


def test_what_follows_the_last_update_is_periodic_inside_a_loop_and_teardown_after_it(record):
    def epoch(model, optimizer):
        for batch in range(1, 6):
            loss = loss_of(model)
            loss.backward()
            optimizer.step()
            if batch % 5 == 0:
                loss.item()

    def program():
        model, optimizer = trainee()
        for _ in range(1):
            epoch(model, optimizer)
            model[0].bias.cpu()
        model[0].weight.tolist()

    run = record(program)
    assert site(run, "item").periodic_steps == site(run, "cpu").periodic_steps == [5]
    assert site(run, "tolist").phases == {"teardown": 1}


def test_a_shape_check_and_an_evaluation_that_record_gradients_begin_no_update(record):
    def program():
        model, optimizer = trainee()
        loss_of(model)
        torch.arange(3).cuda()
        for update in range(1, 7):
            inputs = torch.ones(2, 4).cuda()
            loss_of(model).backward()
            optimizer.step()
            if update % 3 == 0:
                (loss_of(model) + inputs).tolist()

    run = record(program)
    assert site(run, "arange").phases == {"setup": 1}
    assert site(run, "inputs =").phases == {"first": 1, "steady": 5}
    assert site(run, "tolist").periodic_steps == [3, 6]


def test_a_loop_that_updates_by_hand_ends_at_the_limit(record):
    def program():
        model = nn.Linear(4, 1).cuda()
        for _ in range(10):
            loss_of(model).backward()
            model.weight.data -= model.weight.grad

    assert record(program, max_updates=3).steps == 3


@pytest.mark.parametrize(("fused", "syncs_per_update"), [(False, 1), (True, 0)])
def test_skipped_updates_are_tallied_without_a_sync(record, monkeypatch, fused, syncs_per_update):
    monkeypatch.setattr("syncbench._capture.steps.skip_flags._LOOSE_FLAGS", 2)

    def program():
        model, optimizer = trainee(torch.optim.AdamW, fused=fused)
        scaler = torch.amp.GradScaler(init_scale=2.0)
        for factor in (1, float("inf"), 1, 1, float("inf")):
            optimizer.zero_grad()
            scaler.scale(loss_of(model) * factor).backward()
            scaler.step(optimizer)
            scaler.update()

    run = record(program)
    assert (run.training.updates, run.training.skipped_updates) == (5, 2)
    assert sum(site.count for site in run.sites if "setup" not in site.phases) == 5 * syncs_per_update


def test_optimizers_that_take_turns_share_an_update(record):
    def program():
        players = [trainee(), trainee()]
        while True:
            for model, optimizer in players:
                loss_of(model).backward()
                optimizer.step()
            loss_of(model).item()

    run = record(program, max_updates=4)
    assert (run.training.micro_batches, run.training.updates) == (8, 4)


def test_optimizers_that_follow_each_other_do_not(record):
    def program():
        for steps in (2, 1, 1, 3):
            model, optimizer = trainee()
            for _ in range(steps):
                loss_of(model).backward()
                optimizer.step()

    assert record(program).training.updates == 7


def test_nested_steps_and_nested_backward_calls_count_once(record):
    class Subclass(torch.optim.SGD):
        def step(self):
            super().step()

    def program():
        trainee()  # makes torch wrap the parent class's step too
        model, optimizer = trainee(Subclass)
        for _ in range(3):
            inputs = torch.ones(2, 4, device="cuda", requires_grad=True)
            checkpoint(model, inputs, use_reentrant=True).sum().backward()
            optimizer.step()

    run = record(program)
    assert (run.training.micro_batches, run.training.updates) == (3, 3)


def test_without_an_optimizer_a_step_is_an_outermost_module_call(record):
    def program():
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1)).cuda()
        while True:
            loss_of(model).item()

    run = record(program, max_updates=5)
    assert (run.steps, run.step_basis, run.syncs_per_step, run.training) == (5, "module", 1, None)
    assert site(run, "item").phases == {"first": 1, "steady": 4}


def test_marks_override_updates(record):
    def program():
        model, optimizer = trainee()
        while True:
            for _ in range(2):
                loss_of(model).backward()
                optimizer.step()
                model[1].bias.item()
            syncbench.step()

    run = record(program, max_updates=3)
    assert (run.steps, run.step_basis, run.syncs_per_step, run.training.updates) == (3, "marked", 2, 6)


def test_the_digest_follows_the_parameters(record):
    def digest(steps):
        def program():
            model, optimizer = trainee()
            for _ in range(steps):
                loss_of(model).backward()
                optimizer.step()

        return record(program).parameters_digest

    assert digest(2) == digest(2) != digest(3)
    assert digest(0) is None


def test_a_program_on_the_cpu_did_not_use_the_device(record):
    assert not record(lambda: nn.Linear(2, 2)(torch.ones(2)).sum().item()).used_device
    assert record(lambda: torch.ones(2, device="cuda") + 1).used_device


def test_the_hooks_come_out_again(record):
    before = nn.Module.__call__, torch.autograd.backward, torch.amp.GradScaler.step
    record(trainee)
    assert before == (nn.Module.__call__, torch.autograd.backward, torch.amp.GradScaler.step)
