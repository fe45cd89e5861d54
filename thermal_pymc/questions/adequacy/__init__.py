"""Is the model's error within the size that matters?"""

from thermal_pymc.questions.adequacy.assess import adequacy_of, objection_to_model, stated_adequacy
from thermal_pymc.questions.adequacy.result import Adequacy

__all__ = ["Adequacy", "adequacy_of", "objection_to_model", "stated_adequacy"]
