"""What the applications share. Each is run with tracekeep and, for comparison, without."""

import os
import sys

PROTECTED = os.environ["PROTECTED"] == "1"


def look_up(question: str) -> str:
    """Finds the notes on a question."""
    return f"notes on {question}"


def answer_all(ask):
    for question in sys.argv[1:]:
        try:
            print("answer:", ask(question))
        except Exception as error:
            print("answer:", type(error).__name__, error)
