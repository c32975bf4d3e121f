import pytest

from wirework.assistant.defence.train_task import TrainTask
from wirework.data.example import Example, Task
from wirework.inputs.options import Options


@pytest.fixture
def task_of():
    """Build a task of small sums, whose prompts and answers vary in length."""

    def build(model, name="sums", rows=14, start=0):
        examples = tuple(Example(f"{n}+{n % 5}=", (str(n + n % 5),)) for n in range(start, start + rows))
        return TrainTask.of(name, model.module, Task(name, examples), Options(tokenizer=model.tokenizer))

    return build
