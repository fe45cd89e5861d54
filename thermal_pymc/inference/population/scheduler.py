"""Drives several chains' generators at once, feeding their tasks to the workers."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from thermal_pymc.inference.population.breeder import Steps
from thermal_pymc.inference.population.checkpoint import Checkpoint
from thermal_pymc.inference.population.tasks import Outcome, Task


class Scheduler:
    def __init__(self, submit: Callable[[Task], Future], checkpoint: Checkpoint | None) -> None:
        self._submit, self._checkpoint = submit, checkpoint
        self._steps: list[int] = []
        self.processes: set[int] = set()
        self.resumed_steps = 0

    def run(self, chains: Sequence[Steps]) -> list[Any]:
        """What each generator returns."""
        active = dict(enumerate(chains, start=len(self._steps)))
        self._steps += [0] * len(chains)
        returned: dict[int, Any] = {}
        waiting: dict[int, list[Future]] = {}

        def resume(chain: int, outcomes: Any) -> None:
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
            if all(unfinished):
                wait([futures[-1] for futures in unfinished], return_when=FIRST_COMPLETED)
            for chain, futures in list(waiting.items()):
                if all(future.done() for future in futures):
                    resume(chain, self._recorded(chain, waiting.pop(chain)))
        return [returned[chain] for chain in active]

    def _recalled(self, chain: int, tasks: list[Task]) -> list[Outcome] | None:
        self._steps[chain] += 1
        if self._checkpoint is None:
            return None
        outcomes = self._checkpoint.load(chain, self._steps[chain], len(tasks))
        self.resumed_steps += outcomes is not None
        return outcomes

    def _recorded(self, chain: int, futures: list[Future]) -> list[Outcome]:
        outcomes = [future.result() for future in futures]
        self.processes.update(int(o.pop("process")) for o in outcomes if "process" in o)
        if self._checkpoint:
            self._checkpoint.save(chain, self._steps[chain], outcomes)
        return outcomes
