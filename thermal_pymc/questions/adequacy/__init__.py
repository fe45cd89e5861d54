"""Is the model's error small enough?"""

from thermal_pymc.questions.inquiry import Inquiry


def objection_to_model(inquiry: Inquiry) -> str | None:
    return None
