"""What the checks share."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest

from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.warehouse import Warehouse

Price = Callable[..., CostEstimate]
Cost = Callable[..., float]
Needs = Callable[[str], None]

BIG, LITTLE = "SELECT n, kind FROM big", "SELECT n, kind FROM little"


class Fixtures:
    @pytest.fixture
    def price(self, warehouse: Warehouse, tmp_path: Path) -> Price:
        """Estimate one script, or several by their files' names, with any settings changed."""
        numbers = itertools.count()

        def estimate(sql: str | Mapping[str, str], **settings: Any) -> CostEstimate:
            root = tmp_path / f"candidate-{next(numbers)}"
            for name, text in ({"query.sql": sql} if isinstance(sql, str) else sql).items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_text(text)
            found: CostEstimate = replace(warehouse, **settings)(
                SimpleNamespace(workspace_dir=root)
            )
            return found

        return estimate

    @pytest.fixture
    def cost(self, price: Price) -> Cost:
        return lambda sql, **settings: price(sql, **settings).amount

    @pytest.fixture
    def session(self, warehouse: Warehouse) -> Iterator[Session]:
        with contextlib.closing(Session(warehouse)) as session:
            yield session

    @pytest.fixture
    def needs(self, warehouse: Warehouse, request: pytest.FixtureRequest) -> Needs:
        """Unless the warehouse has this trait, the check must fail."""

        def mark(trait: str) -> None:
            if not getattr(warehouse.traits, trait):
                reason = f"its traits lack {trait}"
                request.applymarker(
                    pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)
                )

        return mark
