"""Questions that wait for a viewer's answer."""

import asyncio

from moorage.domain.commands import Ask, Command, Resolve
from moorage.domain.errors import MoorageError, StoreError
from moorage.domain.events import Answer, Approval, Event, Notice, Question, QuestionResolved
from moorage.host.thread.journal import Journal
from moorage.runtime.tasks import settle

ANSWER_SECONDS = 3600
APPROVAL_SECONDS = 24 * 3600


class Questions:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._waiting: dict[int, asyncio.Future[Answer]] = {}

    async def ask(self, question: Question) -> Answer:
        """The first committed answer. A viewer leaving is no answer; the asker leaving withdraws the question."""
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting[question.id] = answer
        try:
            await self._journal.submit(Ask(question))
            async with asyncio.timeout(APPROVAL_SECONDS if isinstance(question, Approval) else ANSWER_SECONDS):
                return await answer
        except (MoorageError, TimeoutError) as error:
            if isinstance(error, StoreError) and isinstance(question, Approval):
                raise  # the turn fails with it, where a cancellation would give no reason
            return Answer("cancel")
        finally:
            # An approval is left for the end of its turn to withdraw, which thereby knows that the call never ran.
            if self._waiting.pop(question.id, None) and not isinstance(question, Approval):
                self._journal.submit(Resolve(question.id, Answer("cancel")))

    def answer(self, question_id: int, answer: Answer) -> None:
        """No viewer answers twice, so if this cannot be stored, the asker must stop waiting."""

        def check(stored: asyncio.Future[list[Event]]) -> None:
            if (error := stored.exception()) and (waiting := self._waiting.get(question_id)):
                self._journal.publish(Notice(f"The answer could not be taken. {error}"))
                settle(waiting, error)

        self._journal.submit(Resolve(question_id, answer)).add_done_callback(check)

    def committed(self, command: Command, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, QuestionResolved) and (answer := self._waiting.pop(event.question_id, None)):
                settle(answer, command.answer if isinstance(command, Resolve) else Answer(event.action))
