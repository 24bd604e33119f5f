"""A group of jobs on one driver, and how it is stopped. Each front has its own kind."""

from __future__ import annotations

from .._jobs.job import Group, Job, Terms, Work
from .._values.signal import call_from_anywhere
from .driver import Driver
from .steps import logger


class Submitter(Group):
    __slots__ = ("driver",)

    def __init__(self, driver: Driver, terms: Terms, work: Work) -> None:
        Group.__init__(self, terms, work)
        self.driver = driver

    @property
    def in_pool(self) -> str:
        return "" if self.driver.name is None else f" of {self.driver.title}"

    def stop(self, reason: object) -> None:
        self.driver.cancel(list(self.live), reason)

    def request_stop(self, reason: object) -> None:
        """Start nothing more, and `stop` soon. Safe from any thread or signal handler."""
        if self.stop_request is None:
            self.stop_request = (reason,)
            self.may_turn_away = True
            call_from_anywhere(self.driver.loop, self.obey_stop_request)

    def obey_stop_request(self) -> bool:
        request = self.stop_request
        if request is not None:
            self.stop(request[0])
        return request is not None

    def turns_away(self, job: Job) -> bool:
        return self.obey_stop_request()


def log_unseen_error(job: Job) -> None:
    """For a job that has failed after its caller left: its clean-up has gone wrong, perhaps."""
    error = job.value
    details = type(error), error, error.__traceback__  # logging would drop an error that is falsy
    logger.warning("%s failed as well, after its call had ended", job.describe(), exc_info=details)
