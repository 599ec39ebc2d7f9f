"""What must hold once a later build has taken over, in memory or on Kafka."""

from tests.formats.conditions import plots
from tests.formats.conditions import services as s

EFFECTS = {name: plot.effects for name, plot in plots.ALL.items()} | plots.SENT_BY_CLIENTS


def check_endings(outcomes):
    endings = {
        name: f"{each.status} {each.cause.kind if each.cause else ''}".strip() for name, each in outcomes.items()
    }
    children = {name: plots.CANCELLED if end == "compensated" else end for name, (_, end) in plots.CHILDREN.items()}
    expected = {name: plot.ending for name, plot in plots.ALL.items()}
    assert endings == expected | {f"child of {name}": ending for name, ending in children.items()}
    tales = [name for name, plot in plots.ALL.items() if (plot.start, plot.ending) == (s.Tale, "completed")]
    assert [outcomes[name].result for name in tales] == [None if name == "no-result" else name for name in tales]


def check_effects(effects):
    found = {}
    for name, expected in EFFECTS.items():
        left, groups = [effect for plot, effect in effects if plot == name], []
        for size in (group.count(" + ") + 1 for group in expected.split(", ")):
            groups.append(" + ".join(sorted(left[:size])))
            del left[:size]
        found[name] = ", ".join(groups + left)
    assert found == EFFECTS
