"""An evaluation whose samples each get a sandbox. Needs `pip install 'stockade[inspect]'`.

Run it with `inspect eval count_lines.py --model PROVIDER/MODEL`.
"""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import CORRECT, INCORRECT, Score, Scorer, Target, accuracy, scorer
from inspect_ai.solver import TaskState, generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import sandbox

QUESTION = "Count the lines of data.txt, and write that number alone into answer.txt."


@scorer(metrics=[accuracy()])
def answer_file() -> Scorer:
    async def score(state: TaskState, target: Target) -> Score:
        try:
            answer = (await sandbox().read_file("answer.txt")).strip()
        except FileNotFoundError:
            return Score(value=INCORRECT, explanation="there is no answer.txt")
        return Score(value=CORRECT if answer == target.text else INCORRECT, answer=answer)

    return score


@task
def count_lines() -> Task:
    return Task(
        dataset=[Sample(QUESTION, target=str(count), files={"data.txt": "line\n" * count}) for count in (3, 40)],
        solver=[use_tools(bash(timeout=60)), generate()],
        scorer=answer_file(),
        sandbox="stockade",
    )
