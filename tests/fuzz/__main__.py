import sys
from importlib import import_module
from pathlib import Path

import atheris

name, corpus, *flags = sys.argv[1:]
with atheris.instrument_imports(include=["leveret"], enable_loader_override=False):
    target = import_module(f"tests.fuzz.{name}")

Path(corpus).mkdir(parents=True, exist_ok=True)
for number, example in enumerate(target.examples()):
    Path(corpus, f"example-{number}").write_bytes(example)
atheris.Setup([sys.argv[0], corpus, f"-artifact_prefix={corpus}-", *flags], target.run)
atheris.Fuzz()
