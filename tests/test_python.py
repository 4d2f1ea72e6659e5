import gc
import sys
import weakref

from syncbench._python import variables_of


def read_callers():
    return variables_of(sys._getframe(1))


def test_variables_of_every_kind_are_read():
    free = "free"

    def function(argument, captured):
        cell, gone = "cell", None
        del gone
        closure = lambda: (captured, cell, free)  # noqa: E731
        return read_callers(), closure

    variables, closure = function("argument", "captured")
    assert variables == {
        "closure": closure,
        **{name: name for name in ("argument", "captured", "cell", "free")},
    }


def test_the_programs_locals_stay_as_they_were():
    def function(rate):
        config = locals()
        rate = 2
        return read_callers()["rate"], config

    assert function(1) == (2, {"rate": 1})


def test_reading_keeps_nothing_alive():
    value = set()
    dropped = weakref.ref(value)
    read_callers()
    del value
    gc.collect()
    assert dropped() is None


def test_a_generator_and_a_module_are_read_too():
    def generate(number):
        yield read_callers()

    assert next(generate(3)) == {"number": 3}
    assert eval("read()", {"read": read_callers}, {"name": 1}) == {"name": 1}
