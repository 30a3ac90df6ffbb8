"""The recovery policy drives tenacity: it backs off, repairs once, and knows when to stop.

pip install tenacity
python examples/retries.py
"""

import json
from urllib.error import HTTPError

from tenacity import retry, retry_if_exception, wait_exception

from tracekeep.agent import Policy, current_step, failure_of, retry_delay, run, should_retry, step


def report(attempt):
    failure = failure_of(attempt.outcome.exception())
    print(f"attempt {failure.attempt}: {failure.type} {failure.reason}, so {failure.next_action}")


# No stop condition is needed: the policy counts the attempts.
as_the_policy_says = retry(
    retry=retry_if_exception(should_retry), wait=wait_exception(retry_delay), before_sleep=report
)


@as_the_policy_says
@step("plan", kind="generation")
def plan(question):
    is_repair = current_step().attempt > 1  # a real prompt would now insist on JSON
    return json.loads('{"account": 42}' if is_repair else "Sure! The account is 42.")


@as_the_policy_says
@step("query_metrics", kind="tool")
def query_metrics(account):
    if current_step().attempt < 3:
        raise HTTPError("https://ads.example/metrics", 503, "unavailable", {}, None)
    return {"account": account, "spend": 200}


@as_the_policy_says
@step("query_invoices", kind="tool")
def query_invoices(account):
    raise HTTPError("https://ads.example/invoices", 403, "forbidden", {}, None)


with run("diagnose_account", policy=Policy(first_delay=0.05)):
    account = plan("Why did spend drop?")["account"]
    print(query_metrics(account))
    try:
        query_invoices(account)
    except HTTPError as error:
        print(f"not retried: {failure_of(error).reason}, so {failure_of(error).next_action}")
