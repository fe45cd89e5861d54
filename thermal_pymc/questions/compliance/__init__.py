"""Will the design stay within its limits? Variability is kept apart from lack of knowledge.

`states` lays out what is unknown and what varies, and `grid` the places and times. `margins` says
how far a specimen is beyond a limit. With one model, `survey` finds every way to fail and the mean
probability, and `sampling` the probability in each state of knowledge. `solver_check` and
`surrogate_check` try that model where the verdict is decided, and refine it. `peaks` gives the
answer in degrees, `readings` lets the tests overrule it, and `assess` takes these steps in turn.
"""

from thermal_pymc.questions.compliance.assess import answer, compliance
from thermal_pymc.questions.compliance.result import Compliance, ComplianceAnswer

__all__ = ["Compliance", "ComplianceAnswer", "answer", "compliance"]
