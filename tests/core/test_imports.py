import subprocess
import sys

# Other libraries stay loaded, or this would take minutes.
EACH_FIRST = """
import importlib, pkgutil, sys
import turnlog

for name in [each.name for each in pkgutil.walk_packages(turnlog.__path__, "turnlog.")]:
    if name.startswith(("turnlog.core.", "turnlog.providers.", "turnlog.store.")):
        for loaded in [each for each in sys.modules if each.startswith("turnlog.")]:
            del sys.modules[loaded]
        importlib.import_module(name)
        print(name)
"""


def test_no_module_of_the_lower_layers_needs_another_to_be_imported_first():
    done = subprocess.run([sys.executable, "-c", EACH_FIRST], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert {"turnlog.core.copies", "turnlog.core.runs"} <= set(done.stdout.split())
