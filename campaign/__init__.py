"""Run a cost-aware campaign, or read one: ours or Kapso's."""

from kapso_cost.campaign.calibrating import calibrated
from kapso_cost.campaign.model.campaign import Campaign, Node
from kapso_cost.campaign.run import run_campaign
from kapso_cost.campaign.store.reader import read_campaign
from kapso_cost.contract.judging import Evaluation, Judgement

__all__ = [
    "Campaign",
    "Evaluation",
    "Judgement",
    "Node",
    "calibrated",
    "read_campaign",
    "run_campaign",
]
