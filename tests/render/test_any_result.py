"""Whatever result the loader accepts must render, in whatever combination its fields are known."""

import random

import msgspec
from msgspec import inspect

from syncbench._errors import UsageError
from syncbench._record import store
from syncbench._record.result import FORMAT, Result
from syncbench._render.plots import plots
from syncbench._render.subjects import subjects
from syncbench._render.tables import csv_files
from tests.render import media


def any_value(kind, rng):
    match kind:
        case inspect.StructType() | inspect.DataclassType():
            fields = [field for field in kind.fields if field.required or rng.random() < 0.6]
            return kind.cls(**{field.name: any_value(field.type, rng) for field in fields})
        case inspect.UnionType():
            return any_value(rng.choice(kind.types), rng)
        case inspect.ListType():
            return [any_value(kind.item_type, rng) for _ in range(rng.choice([0, 1, 1, 2, 3]))]
        case inspect.DictType():
            return {
                any_value(kind.key_type, rng): any_value(kind.value_type, rng)
                for _ in range(rng.randrange(3))
            }
        case inspect.LiteralType():
            return rng.choice(kind.values)
    samples = {
        inspect.StrType: ["", "a", "a", "b c", "- 1."],
        inspect.IntType: [0, 1, 2, 10, 10**15],
        inspect.FloatType: [0.0, 1e-9, 1.0, 37.5, 1e15],
        inspect.BoolType: [False, False, False, True],
        inspect.NoneType: [None],
    }
    return rng.choice(samples[type(kind)])


def loadable_results(count, seed, folder):
    rng, kind = random.Random(seed), inspect.type_info(Result)
    while count:
        (folder / "result.json").write_bytes(
            msgspec.json.encode(msgspec.structs.replace(any_value(kind, rng), format=FORMAT))
        )
        try:
            yield store.load(folder / "result.json")
        except UsageError:
            continue
        count -= 1


def test_random_results_read_the_same_in_every_medium(tmp_path):
    for result in loadable_results(60, 0, tmp_path):
        verdict = media.verdict(result)
        assert media.printed(result).startswith(verdict)
        assert verdict.split() == media.markdown_page(result).text.splitlines()[0].split()
        assert verdict in media.html_page(result).text
        assert csv_files(result)["timings.csv"].count("\n") == len(result.runs) + 1


def test_random_results_can_be_plotted(tmp_path):
    results = loadable_results(5, 1, tmp_path)
    drawn = [plot for result in results for group in plots(subjects(result)) for plot in group]
    assert drawn
    assert all(plot.png.startswith(b"\x89PNG") and b"</svg>" in plot.svg for plot in drawn)
