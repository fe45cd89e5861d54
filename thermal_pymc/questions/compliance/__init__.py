"""Will the design stay under its limit? Variability is kept apart from lack of knowledge.

`states` lays out what is unknown and what varies, and `sampling` finds the probabilities with one
model. `solver_check` and `surrogate_check` try that model where the verdict is decided, and refine
it. `readings` lets the tests overrule the answer, and `assess` takes these steps in turn.
"""

from thermal_pymc.questions.compliance.assess import answer, compliance
from thermal_pymc.questions.compliance.result import Compliance, ComplianceAnswer

__all__ = ["Compliance", "ComplianceAnswer", "answer", "compliance"]
