import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from batchinfer.runtime import Engine, ModelError, RunError

from .harness import floats, model_from


def test_mutated_models_give_a_result_or_a_clear_error():
    command = [sys.executable, "-m", "tests.runtime.fuzz", "0", "150"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()[-1:]) == (0, ["149"]), done.stderr


@pytest.mark.parametrize("index", [5, -6, 2**40])
def test_a_gather_out_of_range(index):
    engine = Engine.load(model_from("g (int64[n] at) => (float[n, 3] y) { y = Gather(table, at) }", table=floats(5, 3)))
    with pytest.raises(RunError, match=rf"Gather.*index {index} is out of bounds"):
        engine.run({"at": np.int64([0, index])})


def test_an_absurd_shape():
    model = model_from("g (float[1] x) => (float[] y) { big = Expand(x, to)  y = Relu(big) }", to=[2**30, 2**30])
    with pytest.raises((ModelError, RunError), match="Cannot allocate"):
        Engine.load(model).run({"x": floats(1)})
