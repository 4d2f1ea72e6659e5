import pytest

from tests.pytest_plugin.suites import run_pytest

SUITE = """
    import threading
    import unittest

    import pytest
    import torch

    import syncbench

    HAD_A_GPU = torch.cuda.is_available()

    @pytest.fixture
    def x():
        x = torch.ones(3).cuda()
        x.tolist()
        yield x
        x.tolist()

    @pytest.mark.max_syncs(0)
    def test_fixtures_are_not_counted(x):
        x.add_(1)

    @pytest.mark.max_syncs(n=2)
    def test_at_the_limit(x):
        x.sum().item()
        x.cpu()

    @pytest.mark.max_syncs(1)
    def test_over_the_limit(x):
        for _ in range(2):
            x.sum().item()
        with syncbench.allow("it is logged"):
            x.cpu()

    @pytest.mark.max_syncs(0)
    def test_allowed(x):
        with syncbench.allow("it is logged"):
            x.cpu()

    @pytest.mark.max_syncs(0)
    def test_another_thread(x):
        thread = threading.Thread(target=lambda: x.cpu())
        thread.start()
        thread.join()

    @pytest.mark.max_syncs(0)
    def test_own_failure(x):
        x.cpu()
        raise KeyError("its own")

    @pytest.mark.max_syncs(0)
    def test_race(x):
        x.to("cpu", non_blocking=True).tolist()

    @pytest.mark.max_syncs(0)
    def test_on_the_cpu():
        torch.ones(3).sum().item()

    @pytest.mark.max_syncs(0)
    def test_only_views(x):
        x[1:].unsqueeze(0)

    @pytest.mark.max_syncs(0)
    def test_only_a_wait():
        torch.cuda.synchronize()

    @pytest.mark.max_syncs("none")
    def test_bad_mark():
        pass

    @pytest.mark.max_syncs(0)
    @pytest.mark.skipif(not HAD_A_GPU, reason="needs a GPU")
    def test_skips_at_import():
        torch.ones(3, device="cuda")

    @pytest.mark.skip
    def test_skipped_without_the_mark():
        pass

    @pytest.mark.max_syncs(0)
    class TestUnittest(unittest.TestCase):
        def setUp(self):
            self.x = torch.ones(3).cuda()

        def tearDown(self):
            self.x.cpu()

        def test_set_up_is_not_counted(self):
            self.x + 1

        def test_the_body_is_counted(self):
            self.x.cpu()

    class TestSharedFixture:
        @pytest.fixture(scope="class")
        @staticmethod
        def shared():
            shared = torch.ones(3).cuda()
            yield shared
            assert shared.is_cuda and torch.cuda.is_available()

        @pytest.mark.max_syncs(0)
        def test_first_user(self, shared):
            shared * 2

        @pytest.mark.max_syncs(0)
        def test_second_user(self, shared):
            shared.cpu()

        def test_unmarked_user(self, shared):
            assert (shared * 2).is_cuda

    def test_torch_is_as_it_was():
        assert torch.cuda.is_available() == HAD_A_GPU
"""
CHOOSES_AT_IMPORT = {
    "conftest.py": """
        import pytest, torch

        DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

        @pytest.fixture
        def device():
            return DEVICE
    """,
    "test_module.py": """
        import pytest, torch

        if not torch.cuda.is_available():
            pytest.skip("no GPU", allow_module_level=True)

        @pytest.mark.max_syncs(0)
        def test_in_a_module_that_skips():
            torch.ones(3, device="cuda")
    """,
    "test_device.py": """
        import pytest, torch

        @pytest.mark.max_syncs(0)
        def test_chosen_device(device):
            torch.ones(3, device=device)

        @pytest.mark.max_syncs(0)
        def test_skips_itself():
            pytest.skip("not today")
    """,
}
ORDER = """
    import pytest, torch

    DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

    @pytest.fixture(scope="module")
    def weights():
        return torch.ones(3, device="cuda" if torch.cuda.is_available() else "cpu")

    def test_unmarked_comes_first(weights):
        weights * 2

    @pytest.mark.max_syncs(0)
    def test_marked_comes_second(weights):
        weights * 2

    @pytest.mark.max_syncs(0)
    def test_on_the_cpu_beside_a_fixture(weights):
        torch.ones(3, device=DEVICE).sum().item()
"""
FILES = {"test_suite.py": SUITE, "test_order.py": ORDER, **CHOOSES_AT_IMPORT}
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
PASS_EVERYWHERE = (
    "test_fixtures_are_not_counted",
    "test_at_the_limit",
    "test_allowed",
    "test_only_views",
    "test_set_up_is_not_counted",
    "test_first_user",
    "test_unmarked_comes_first",
    "test_marked_comes_second",
    "test_unmarked_user",
    "test_torch_is_as_it_was",
)


def assert_counts_hold(outcomes):
    assert {name: outcomes[name] for name in PASS_EVERYWHERE} == dict.fromkeys(PASS_EVERYWHERE, "passed")
    for name in ("test_another_thread", "test_the_body_is_counted", "test_second_user", "test_only_a_wait"):
        assert "but max_syncs is 0" in outcomes[name]
    assert "2 x test_suite.py:31: x.sum().item()  (read" in outcomes["test_over_the_limit"]
    assert "allowed, so not counted: it is logged" in outcomes["test_over_the_limit"]
    assert "KeyError: 'its own'" in outcomes["test_own_failure"]
    assert "takes one whole number" in outcomes["test_bad_mark"]


def skipped_list(done):
    return (
        done.stdout.partition("skipped max_syncs tests")[2]
        .partition("\n")[2]
        .partition("\n=")[0]
        .splitlines()
    )


def test_with_no_configuration(tmp_path):
    done = run_pytest(tmp_path, FILES, env=NO_GPU)
    assert_counts_hold(done.outcomes)
    assert done.outcomes["test_over_the_limit"].startswith("2 syncs (predicted by sim), but max_syncs is 1")
    assert "reads the non_blocking download" in done.outcomes["test_race"]
    assert "never used the device" in done.outcomes["test_on_the_cpu"]
    assert "never used the device" in done.outcomes["test_on_the_cpu_beside_a_fixture"]
    assert "--syncbench-backend" in done.outcomes["test_chosen_device"]
    assert skipped_list(done) == [
        "test_device.py::test_skips_itself - Skipped: not today",
        "test_module.py - Skipped: no GPU",
        "test_suite.py::test_skips_at_import - Skipped: needs a GPU",
        "Tests that skip for want of a GPU run with --syncbench-backend=auto.",
    ]


def assert_the_backend_came_first(done):
    assert_counts_hold(done.outcomes)
    for name in ("test_chosen_device", "test_skips_at_import", "test_in_a_module_that_skips"):
        assert done.outcomes[name] == "passed"
    assert skipped_list(done) == ["test_device.py::test_skips_itself - Skipped: not today"]


def test_the_option_comes_before_conftest_files_in_xdist_workers_too(tmp_path):
    pytest.importorskip("xdist")
    assert_the_backend_came_first(
        run_pytest(tmp_path, FILES, "--syncbench-backend", "sim", "-n1", env=NO_GPU)
    )


@pytest.mark.nullcuda
def test_on_the_cuda_backend_whatever_pytest_does_with_warnings(tmp_path):
    done = run_pytest(tmp_path, FILES, "--syncbench-backend=cuda", "-Werror::UserWarning", nullcuda=True)
    assert_the_backend_came_first(done)
    assert done.outcomes["test_over_the_limit"].startswith("2 syncs (observed on the GPU)")


def test_cuda_without_a_gpu_is_one_line(tmp_path):
    done = run_pytest(tmp_path, {}, "--syncbench-backend=cuda", env=NO_GPU)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    [line] = done.stderr.strip().splitlines()
    assert "needs a GPU" in line


def test_nothing_heavy_is_imported_until_a_test_needs_it(tmp_path):
    suite = """
        import sys, pytest

        @pytest.mark.skip
        @pytest.mark.max_syncs(0)
        def test_skipped():
            pass

        def test_modules():
            assert "syncbench._pytest.plugin" in sys.modules
            assert not {"torch", "msgspec", "pandas", "matplotlib", "typer"} & sys.modules.keys()
    """
    done = run_pytest(tmp_path, {"test_light.py": suite})
    assert done.outcomes == {"test_skipped": "skipped", "test_modules": "passed"}
