"""Click-through and conversion rates of each arm of an experiment."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import BigInteger, ColumnElement, and_, case, cast, func, or_, select

from kgserve.store.database import Database, get_current_time
from kgserve.store.online.experiments import Experiment
from kgserve.store.online.intervals import Difference, Estimate, Sample
from kgserve.store.online.served import DAY, HOUR, TIME_DIGITS, format_request_time
from kgserve.store.sql import fetch_rows, to_matrix
from kgserve.store.tables import assignments, event_is_visible, event_types, events, users
from kgserve.store.users import account_key
from kgserve.store.vocabulary import find_keys

SECOND = 1_000_000
MAX_TIME = 2**62
REQUEST_ID_LENGTH = 32
# A timestamp that is a multiple of the first value may stand for any time in the following second value.
# A date without a time of day is stored as midnight in its time zone, which is a multiple of half an hour.
TIMESTAMP_PRECISIONS = ((HOUR // 2, DAY), (60 * SECOND, 60 * SECOND), (SECOND, SECOND))


@dataclass(frozen=True)
class Rate(Estimate):
    difference: Difference | None  # None for the control arm, and while the control arm has no users


@dataclass(frozen=True)
class ArmResult:
    arm: str
    users: int
    lists: int
    clicked: int
    buyers: int
    purchases: int
    click_through: Rate | None  # clicked / lists; None while the arm has no users
    conversion: Rate | None  # buyers / users


def read_results(database: Database, experiment: Experiment) -> list[ArmResult]:
    arm_indices, lists, clicked, purchases = _read_user_outcomes(database, experiment).T
    arm_masks = [arm_indices == index for index in range(len(experiment.arms))]
    buyers = np.minimum(purchases, 1)
    click_through = _estimate_rates([Sample(clicked[mask], lists[mask]) for mask in arm_masks])
    conversion = _estimate_rates([Sample(buyers[mask], np.ones_like(buyers[mask])) for mask in arm_masks])
    return [
        ArmResult(
            arm.name,
            int(mask.sum()),
            int(lists[mask].sum()),
            int(clicked[mask].sum()),
            int(buyers[mask].sum()),
            int(purchases[mask].sum()),
            *rates,
        )
        for arm, mask, *rates in zip(experiment.arms, arm_masks, click_through, conversion, strict=True)
    ]


def _estimate_rates(samples: list[Sample]) -> list[Rate | None]:
    control = samples[0]

    def estimate_rate(sample: Sample) -> Rate:
        estimate, is_comparable = sample.estimate_rate(), sample is not control and len(control.trials) > 0
        difference = sample.compare_with_control(control, len(samples) - 1) if is_comparable else None
        return Rate(estimate.value, estimate.interval, difference)

    return [estimate_rate(sample) if len(sample.trials) else None for sample in samples]


def _read_user_outcomes(database: Database, experiment: Experiment) -> NDArray[np.int64]:
    """Return [user_count, 4]: arm index, lists, clicked lists, and purchases since the first list.

    An account and the visitors merged into it are one user, in the arm of their earliest assignment.
    """
    arm_indices = {arm.name: index for index, arm in enumerate(experiment.arms)}
    arm_count = len(arm_indices)
    # The minimum of this expression encodes both the earliest time and its arm.
    first_assignment = func.min(assignments.c.time * arm_count + case(arm_indices, value=assignments.c.arm))
    accounts = (
        select(
            account_key.label("key"),
            (first_assignment // arm_count).label("time"),
            (first_assignment % arm_count).label("arm_index"),
            cast(func.sum(assignments.c.lists), BigInteger).label("lists"),
            cast(func.sum(assignments.c.clicked), BigInteger).label("clicked"),
        )
        .select_from(assignments.outerjoin(users, users.c.user_id == assignments.c.user_id))
        .where(assignments.c.experiment == experiment.name)
        .group_by(account_key, case((account_key.is_(None), assignments.c.user_id)))
        .subquery()
    )
    with database.read() as connection:
        purchase_count = select(func.count()).where(
            events.c.user_key == accounts.c.key,
            events.c.type == find_keys(connection, event_types, ["purchase"]).get("purchase", 0),
            _build_period_condition(database, experiment, accounts.c.time),
            event_is_visible,
        )
        outcomes = select(
            *accounts.c["arm_index", "lists", "clicked"], purchase_count.scalar_subquery().label("purchases")
        ).subquery()
        grouped_rows = to_matrix(
            fetch_rows(connection, select(outcomes, func.count()).group_by(*outcomes.c)), 5
        )
    # Identical rows are fetched once, with their multiplicity in the last column.
    return grouped_rows[:, :4].repeat(grouped_rows[:, 4], axis=0)


def _build_period_condition(
    database: Database, experiment: Experiment, first_list_time: ColumnElement[int]
) -> ColumnElement[bool]:
    """Match the events that may have happened between `first_list_time` and the experiment's stop.

    An event with the request id of a list of that time matches even if its sender's clock was behind.
    """
    end_time = experiment.stopped_at or MAX_TIME
    precision = case(*((events.c.time % unit == 0, size) for unit, size in TIMESTAMP_PRECISIONS), else_=1)
    first_request_id = (
        func.printf(f"%0{TIME_DIGITS}x", first_list_time)
        if database.embedded
        else func.lpad(func.to_hex(first_list_time), TIME_DIGITS, "0")
    )
    has_request_id = and_(
        func.length(events.c.request_id) == REQUEST_ID_LENGTH,
        events.c.request_id >= first_request_id,
        events.c.request_id < format_request_time(min(end_time, get_current_time()) + 1),
    )
    return and_(
        events.c.time.between(first_list_time - DAY, end_time),
        or_(events.c.time + precision > first_list_time, has_request_id),
    )
