from four_candidates import COST, LINES, cost_lines
from kapso_campaign import evolve
from kapso_cost.admission import CostPolicy
from manual import follow


def test_the_page_works_from_an_empty_folder(tmp_path, monkeypatch, capfd):
    follow("docs/kapso.md", tmp_path)
    policy = CostPolicy.from_yaml((tmp_path / "config.yaml").read_bytes())
    assert policy == CostPolicy(**COST, estimator="costs.estimate_candidate")
    monkeypatch.syspath_prepend(tmp_path)
    evolve(tmp_path, policy.estimator)
    assert cost_lines(capfd.readouterr().out) == LINES
