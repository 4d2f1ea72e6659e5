from syncbench._sim.private import device_guard


def test_torch_installs_its_dummy_and_the_real_guard_comes_back():
    guards = device_guard.registry()
    real = guards[1]  # with no GPU, torch's own compiler may have put the dummy here already
    with device_guard.dummy_cuda_guard():
        installed = guards[1]
    assert installed not in (None, device_guard.ctypes.addressof(device_guard._guard_with_no_devices))
    assert guards[1] == real
