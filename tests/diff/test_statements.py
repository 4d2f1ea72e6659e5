import pytest

from syncbench._diff.statements import Spelling, likeness


@pytest.mark.parametrize(
    ("old", "new", "names", "is_alike"),
    [
        ("log['loss']=loss.item()", 'log["train"] = loss.item()', "log loss", True),
        ('f"loss {loss:.3f}"', 'f"step {step}: {loss:.1f}"', "loss step", True),
        ('print("%f" % loss)', 'logger.info("loss: {}".format(loss))', "loss logger", True),
        ("if loss > 1:", "elif (loss > 2):", "loss", True),
        ("if step % 2: loss.item()", "loss.item()", "loss step", True),
        ("y = x[mask]", "kept = x[mask]", "kept mask x y", True),
        ("loss.item()", "error.item()", "error", True),
        ("self.loss.item()", "self.error.item()", ".error self", True),
        ("net.loss_of(x).item()", "net.cost(x).item()", ".cost net x", True),
        ("loss.item()", "error.item()", "error loss", False),
        ("loss.item()", "error.item()", "", False),
        ("x.sum().item()", "x.max().item()", "x", False),
        ("loss.item()", "loss.nonzero()", "loss", False),
        ('log["loss"].item()', 'log["norm"].item()', "log", False),
        ('f"{step} {loss}"', 'f"{step} {norm}"', "loss norm step", False),
        ("case ( [", "case ( {", "", False),
    ],
)
def test_which_statements_are_one_sync(old, new, names, is_alike):
    assert (likeness(Spelling(old), Spelling(new, frozenset(names.split()))) is not None) == is_alike
