from importlib.metadata import version

import pytest

from forgeloc.cli import main, table
from forgeloc.errors import ForgelocError


def run_failing_command(monkeypatch, error):
    def raise_error(arguments):
        raise error

    monkeypatch.setattr(table, "run_command", raise_error)
    return main(["table", "sweep"])


@pytest.mark.parametrize("error_class", [ForgelocError, OSError])
def test_main_maps_user_error_to_exit_code_2(error_class, monkeypatch, capsys):
    assert run_failing_command(monkeypatch, error_class("the cause")) == 2
    assert capsys.readouterr().err == "error: the cause\n"


def test_main_maps_interrupt_to_exit_code_130(monkeypatch):
    assert run_failing_command(monkeypatch, KeyboardInterrupt()) == 130


def test_main_propagates_unexpected_error(monkeypatch):
    with pytest.raises(ZeroDivisionError):
        run_failing_command(monkeypatch, ZeroDivisionError())


def test_main_prints_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"forgeloc {version('forgeloc')}\n"
