"""Tasks that wait, without a process, for a person's answer. `headrace approvals` lists the questions and answers."""

import json
import time
from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from headrace.model.calls import GetVariable, SetVariable
from headrace.model.records import Index, RunRecord, instance_name
from headrace.sdk import runtime, timezone
from headrace.sdk.exceptions import AirflowException, AirflowFailException, AirflowRescheduleException
from headrace.sdk.execution import call_back
from headrace.sdk.operator import BaseOperator, as_list
from headrace.sdk.operators.flow import BranchMixIn, SkipMixin
from headrace.sdk.params import ParamsDict

if TYPE_CHECKING:
    from headrace.sdk.context import Context

#: The XCom that holds a waiting task's question.
QUESTION = "approval_request"
#: An answer wakes the task, so it need hardly ever look for itself.
_LONGEST_SLEEP = 86400.0


def answer_key(run: RunRecord, task_id: str, index: Index) -> str:
    """The Variable that holds an answer until the task has read it."""
    return f"approval/{run.id}/{instance_name(task_id, index)}"


class HITLOperator(BaseOperator):
    """Asks a person to choose among `options`, and to fill in its own `params`."""

    template_fields: Collection[str] = ("subject", "body")

    def __init__(
        self,
        *,
        subject: str,
        options: list[str],
        body: str | None = None,
        defaults: str | list[str] | None = None,
        multiple: bool = False,
        notifiers: Any = None,
        response_timeout: timedelta | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.subject, self.body, self.options, self.multiple = subject, body, options, multiple
        self.defaults, self.notifiers = as_list(defaults), notifiers
        self.response_timeout = response_timeout or self.execution_timeout
        if not options or not set(self.defaults) <= set(options) or (len(self.defaults) > 1 and not multiple):
            raise ValueError("give at least one option, and defaults among them; several defaults need multiple=True")

    def execute(self, context: "Context") -> Any:
        """Give the answer, or ask and wait."""
        ti, now = context["ti"], time.time()
        fields = ParamsDict(self._given_params)
        key = answer_key(ti.run, ti.task_id, ti.index)
        if (text := runtime.current.call(GetVariable(key))) is not None:
            # Should this process die now, the question is asked again. An old answer is never taken for a new one.
            runtime.current.call(SetVariable(key, None))
            answer = json.loads(text)
            return self.act_on(context, answer | {"params_input": {**fields, **answer["params_input"]}})
        due = now + _LONGEST_SLEEP
        if self.response_timeout:
            deadline = (ti.record.started_at or now) + timezone.seconds(self.response_timeout)
            if now >= deadline and not self.defaults:
                raise AirflowFailException("nobody answered in time, and the task has no defaults")
            if now >= deadline:
                answer = {"chosen_options": self.defaults, "params_input": dict(fields), "responded_by_user": None}
                return self.act_on(context, answer | {"responded_at": timezone.utcnow().isoformat()})
            due = min(due, deadline)
        question = {name: getattr(self, name) for name in ("subject", "body", "options", "defaults", "multiple")}
        params = {name: {"default": fields[name], "schema": fields.get_param(name).schema} for name in fields}
        ti.xcom_push(QUESTION, question | {"params": params})
        if not ti.record.notes.reschedules:
            self.log.info("Waiting for an answer to: %s. See: headrace approvals list", self.subject)
            call_back(self.notifiers, context)
        raise AirflowRescheduleException(timezone.from_timestamp(due))

    def act_on(self, context: "Context", answer: dict[str, Any]) -> Any:
        """What follows from the answer, and what the task returns."""
        return answer


class HITLEntryOperator(HITLOperator):
    """Asks a person only to fill in its `params`."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs if "options" in kwargs else {"options": ["OK"], "defaults": ["OK"]} | kwargs)


class ApprovalOperator(HITLOperator, SkipMixin):
    """Asks for "Approve" or "Reject". A rejection skips the tasks directly after it, or with `fail_on_reject` fails."""

    APPROVE = "Approve"
    REJECT = "Reject"

    def __init__(
        self, *, ignore_downstream_trigger_rules: bool = False, fail_on_reject: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(options=[self.APPROVE, self.REJECT], multiple=False, **kwargs)
        self.ignore_downstream_trigger_rules, self.fail_on_reject = ignore_downstream_trigger_rules, fail_on_reject

    def act_on(self, context: "Context", answer: dict[str, Any]) -> Any:
        """See `HITLOperator`."""
        if answer["chosen_options"] != [self.APPROVE]:
            if self.fail_on_reject:
                raise AirflowException("it was rejected")
            self.skip_what_follows(self.ignore_downstream_trigger_rules)
        return answer


class HITLBranchOperator(HITLOperator, BranchMixIn):
    """Follows the tasks that a person chooses. An option is a task id, unless `options_mapping` gives one for it."""

    def __init__(self, *, options_mapping: Mapping[str, str] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.options_mapping = options_mapping or {}

    def act_on(self, context: "Context", answer: dict[str, Any]) -> Any:
        """See `HITLOperator`."""
        return self.do_branch(context, [self.options_mapping.get(each, each) for each in answer["chosen_options"]])
