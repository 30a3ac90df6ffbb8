"""A LangGraph `interrupt()` becomes a ticket, and another process resumes the graph.

    pip install langgraph
    python examples/langgraph_handoff.py start        # prints the ticket's id and its token
    tracekeep handoffs approve ID                     # or: supply ID amount:=300
    echo TOKEN | python examples/langgraph_handoff.py resume

The graph's checkpoint travels in the ticket, encrypted. With a checkpointer that has a database of
its own, the snapshot needs only the thread's id.
"""

import base64
import sys
from typing import TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt

from tracekeep.agent import Budget, current_run, resume, run, step

THREAD = {"configurable": {"thread_id": "account-42", "checkpoint_ns": ""}}
platform = {42: 200}


class State(TypedDict, total=False):
    account: int
    amount: int
    approved: bool
    outcome: str


@step("diagnose", kind="chain")
def diagnose(state: State) -> State:
    with step("get_budget", kind="tool", input=state["account"]) as lookup:
        lookup.output(budget := platform[state["account"]])
    return {"amount": budget + 300}


@step("ask", kind="chain")
def ask(state: State) -> State:
    return interrupt(f"Raise the budget of account {state['account']} to {state['amount']}?")


def update(state: State) -> State:
    account, amount = state["account"], state["amount"]
    with current_run().write("update_budget", target=f"account/{account}", risk="high") as write:
        platform[account] = amount
        write.receipt({"change": 1})
        write.read_back(platform[account], expected=amount)
    return {"outcome": f"budget {amount}, {write.write_outcome}"}


saver = InMemorySaver()
builder = StateGraph(State).add_sequence([diagnose, ask]).add_node(update)
builder.add_edge(START, "diagnose")
builder.add_conditional_edges("ask", lambda state: "update" if state["approved"] else END)
graph = builder.compile(checkpointer=saver)


def save_graph() -> dict[str, str]:
    saved = saver.get_tuple(THREAD)
    form, data = saver.serde.dumps_typed([saved.checkpoint, saved.metadata, saved.pending_writes])
    return {"form": form, "data": base64.b64encode(data).decode()}


def restore_graph(snapshot: dict[str, str]) -> None:
    saved = (snapshot["form"], base64.b64decode(snapshot["data"]))
    checkpoint, metadata, pending = saver.serde.loads_typed(saved)
    place = saver.put(THREAD, checkpoint, metadata, checkpoint["channel_versions"])
    for task_id, channel, value in pending:
        saver.put_writes(place, [(channel, value)], task_id)


def start() -> None:
    with run("raise_budget", budget=Budget(tool_calls=5)) as task:
        (question,) = graph.invoke({"account": 42}, THREAD)["__interrupt__"]
        ticket = task.hand_off("NEEDS_APPROVAL", question.value, snapshot=save_graph())
    print(ticket.id, ticket.token)


def go_on(token: str) -> None:
    with resume(token) as task:
        restore_graph(task.snapshot)
        decision = task.decision
        answer = {**decision.parameters, "approved": decision.action in ("approve", "supply")}
        state = graph.invoke(Command(resume=answer), THREAD)
    print(f"{state.get('outcome', 'nothing changed')}; {task.remaining.tool_calls} tool calls left")


if __name__ == "__main__":
    if sys.argv[1:] == ["start"]:
        start()
    elif sys.argv[1:] == ["resume"]:
        go_on(sys.stdin.readline())
    else:
        sys.exit(__doc__)
