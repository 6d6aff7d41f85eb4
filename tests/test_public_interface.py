"""Programs are written against these names, arguments and flags. Add words to the list; never change or drop one."""

import inspect
from pathlib import Path

import pytest
from helpers import command
from typer.main import get_command

import ufs_scale
from ufs_scale import datasets, design, evaluation, report
from ufs_scale.cli import app

PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (ufs_scale, datasets, design, evaluation, report)
    for name in module.__all__
}
ONLY_RETURNED = (
    "LazyMatrix",
    "SimulatedCounts",
    "Explanation",
    "Validation",
    "Assessment",
    "Comparison",
    "Tuning",
    "Summary",
)


def arguments(function):
    """Only a positional argument has a place to keep."""
    for at, each in enumerate(inspect.signature(function).parameters.values()):
        place = "" if each.kind == each.KEYWORD_ONLY else f"{at}:"
        yield place + each.name + ("" if each.default is each.empty else f"={each.default!r}".replace(" ", ""))


def interface():
    found = {}
    for name, value in PUBLIC.items():
        if value is ufs_scale.InputError:
            found[name] = {value.__base__.__name__}
        elif value.__name__ in ONLY_RETURNED:
            found[name] = {member for member in (*value.__annotations__, *vars(value)) if not member.startswith("_")}
        else:
            found[name] = set(arguments(value))
    for method in (ufs_scale.Selector.fit, ufs_scale.Selector.transform):
        found[f"ufs_scale.Selector.{method.__name__}"] = set(arguments(method))
    for name, own in get_command(app).commands.items():
        positional = [each.name for each in own.params if each.param_type_name == "argument"]
        flags = {flag for each in own.params for flag in each.opts if flag.startswith("-")}
        found[f"ufs-scale:{name}"] = flags | {f"{at}:{each}" for at, each in enumerate(positional)}
    return found


def test_names_and_signatures_are_as_released():
    lines = Path(__file__).with_name("public_interface.txt").read_text().splitlines()
    assert interface() == {name: set(words) for name, *words in map(str.split, lines)}


def test_help_sorts_every_flag_into_a_group():
    for name in get_command(app).commands:
        assert command(name, "--help").stdout.partition("Other:")[2].split()[0] == "--help"


@pytest.mark.parametrize("name", PUBLIC)
def test_each_name_has_an_example_and_is_in_the_manual(name):
    assert ">>>" in PUBLIC[name].__doc__
    assert f"`{PUBLIC[name].__name__}`" in (Path(__file__).parent.parent / "docs/api.md").read_text("utf-8")
