"""Drives several chains' generators at once, feeding their tasks to the workers."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from thermal_pymc.inference.population.breeder import Steps
from thermal_pymc.inference.population.checkpoint import Checkpoint
from thermal_pymc.inference.population.tasks import Outcome, Task


class Scheduler:
    """Takes each step's outcomes from the checkpoint if it has them, and otherwise from `submit`.

    A step is one list of tasks that a chain yields. Chains are numbered on from one `run` to the
    next, so that a chain and a step name one entry in the checkpoint.
    """

    def __init__(self, submit: Callable[[Task], Future], checkpoint: Checkpoint | None) -> None:
        self._submit, self._checkpoint = submit, checkpoint
        self._steps: list[int] = []  # how many steps each chain has begun
        self.processes: set[int] = set()  # the ids of the other processes that have helped
        self.resumed_steps = 0

    def run(self, chains: Sequence[Steps]) -> list[Any]:
        """What each generator returns."""
        active = dict(enumerate(chains, start=len(self._steps)))
        self._steps += [0] * len(chains)
        returned: dict[int, Any] = {}
        waiting: dict[int, list[Future]] = {}

        def resume(chain: int, outcomes: Any) -> None:
            """Advance a chain until it ends, or has to wait for tasks."""
            try:
                tasks = active[chain].send(outcomes)
                while (outcomes := self._recalled(chain, tasks)) is not None:
                    tasks = active[chain].send(outcomes)
            except StopIteration as stop:
                returned[chain] = stop.value
            else:
                waiting[chain] = [self._submit(task) for task in tasks]

        for chain in active:
            resume(chain, None)
        while waiting:
            unfinished = [[f for f in futures if not f.done()] for futures in waiting.values()]
            # If every chain is held up, sleep until the last task of one of them is done.
            if all(unfinished):
                wait([futures[-1] for futures in unfinished], return_when=FIRST_COMPLETED)
            for chain, futures in list(waiting.items()):
                if all(future.done() for future in futures):
                    resume(chain, self._recorded(chain, waiting.pop(chain)))
        return [returned[chain] for chain in active]

    def _recalled(self, chain: int, tasks: list[Task]) -> list[Outcome] | None:
        """Begin the chain's next step, and give its outcomes if the checkpoint has them."""
        self._steps[chain] += 1
        if self._checkpoint is None:
            return None
        outcomes = self._checkpoint.load(chain, self._steps[chain], len(tasks))
        self.resumed_steps += outcomes is not None
        return outcomes

    def _recorded(self, chain: int, futures: list[Future]) -> list[Outcome]:
        """The outcomes of a finished step, which are saved to any checkpoint."""
        outcomes = [future.result() for future in futures]
        self.processes.update(int(o.pop("process")) for o in outcomes if "process" in o)
        if self._checkpoint:
            self._checkpoint.save(chain, self._steps[chain], outcomes)
        return outcomes
