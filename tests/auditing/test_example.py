import runpy
import sys

from tests.helpers import REPOSITORY


def test_the_example_finds_its_bug(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["audit_port.py"])
    runpy.run_path(str(REPOSITORY / "examples/audit_port.py"))
    assert "the scale is 0.125, not 0.25" in capsys.readouterr().out
