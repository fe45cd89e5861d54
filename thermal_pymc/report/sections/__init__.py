"""Each question's answer in words and figures. A module has the name of its question."""
