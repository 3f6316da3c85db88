import pytest

from kapso_cost import ConfigError
from kapso_cost.admission import CostPolicy

KAPSO = """
default_mode: GENERIC
preflight: {enabled: false}
defaults:
  search_strategy:
    params:
      cost: {enabled: true, estimator: costs.estimate, cap_per_candidate: 10, weight: 0.1}
modes:
  GENERIC:
    coding_agent: {type: claude_code}
    budget: {fidelity: {mode: off}}
    search_strategy:
      type: generic
      params: {web_search: false, cost: {campaign_budget: 1e3}}
  LAVISH:
    search_strategy: {params: {cost: {cap_per_candidate: null, unit: core hours}}}
  TREE:
    search_strategy: {type: benchmark_tree_search}
  FREE_TREE:
    search_strategy: {type: benchmark_tree_search, params: {cost: {enabled: off}}}
  STAGED:
    budget: {fidelity: {mode: auto}}
"""


def test_the_policy_is_off_by_default():
    assert CostPolicy.from_yaml("modes: {A: {}}").model_dump() == {
        "enabled": False,
        "estimator": None,
        "cap_per_candidate": None,
        "campaign_budget": None,
        "unit": "credits",
        "weight": 0.0,
    }


def test_a_mode_overrides_the_defaults_key_by_key():
    shared = {"enabled": True, "estimator": "costs.estimate", "weight": 0.1}
    assert CostPolicy.from_yaml(KAPSO) == CostPolicy(
        cap_per_candidate=10, campaign_budget=1000, **shared
    )
    assert CostPolicy.from_yaml(KAPSO, "LAVISH") == CostPolicy(unit="core hours", **shared)
    assert not CostPolicy.from_yaml(KAPSO, "FREE_TREE").enabled


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_lone_block_reads_however_it_was_saved(encoding):
    text = "# Limits\r\ncost:\r\n  unit: crédits\r\n  campaign_budget: 2.5E2\r\n  weight: 1e-3\r\n"
    policy = CostPolicy.from_yaml(text.encode(encoding))
    assert (policy.unit, policy.campaign_budget, policy.weight) == ("crédits", 250, 0.001)


def test_a_merged_key_may_be_overridden():
    text = "base: &base {weight: 1, unit: usd}\ncost:\n  <<: *base\n  weight: 2"
    assert CostPolicy.from_yaml(text) == CostPolicy(weight=2, unit="usd")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cost: {enabled: true}", "cost.estimator is required"),
        ("cost: {enabled: 1}", "cost.enabled is 1"),
        ("cost: {weight: -1}", "cost.weight must not be negative"),
        ("cost: {campaign_budget: .inf}", "cost.campaign_budget must be finite"),
        ("cost: {campaign_budget: .nan}", "cost.campaign_budget must be finite"),
        ("cost: {cap_per_candidate: yes}", "cost.cap_per_candidate must be a number, not True"),
        ("cost: {cap_per_candidate: '1,5'}", "must be a number, not '1,5'"),
        ("cost: {unit: ' '}", "cost.unit must be text"),
        ("cost: {wieght: 1}", "cost.wieght is not a cost setting; did you mean cost.weight"),
        ("cost: {cap: 1}", "did you mean cost.cap_per_candidate"),
        ("cost: {1: 1}", "they are enabled, estimator"),
        ("cost:\n  weight: 1\n  weight: 2", "line 3: the key 'weight' is given twice"),
        ("cost:\n\tweight: 1", "line 2"),
        ("cost: true", "cost must be a mapping"),
        ("costs: {enabled: true}", "neither a `cost:` block"),
        ("", "neither a `cost:` block"),
        ("modes: {A: {cost: {}}}", "belongs under search_strategy.params"),
        ("modes: {A: {params: {cost: {}}}}", "cost belongs under search_strategy.params"),
        ("cost: {}\nsearch_strategy: {env_strip: [A]}", "env_strip belongs under"),
        ("cost: {}\ncampaign_budget: 0", "campaign_budget belongs under cost"),
        ("modes: {A: {search_strategy: {params: {cost: , weight: 1}}}}", "weight belongs under"),
        ("search_strategy: {}\nmodes: {A: {}}", "search_strategy belongs in a mode"),
        ("cost: {}\nmodes: {A: {}}", "move the top-level `cost:`"),
        ("modes: {A: {}, B: {}}", "name one of its modes: A, B"),
        ("cost: {unit: é}".encode("cp1252"), "save it as UTF-8"),
        pytest.param("- " * 5000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_config_is_refused_by_name(text, message):
    with pytest.raises(ConfigError, match=message):
        CostPolicy.from_yaml(text)


@pytest.mark.parametrize(
    ("mode", "message"),
    [
        ("TREE", "search_strategy.type must be generic"),
        ("STAGED", "budget.fidelity.mode must be off"),
        ("generic", "no mode 'generic'; its modes are: GENERIC"),
    ],
)
def test_a_mode_that_cannot_be_charged_once_is_refused(mode, message):
    with pytest.raises(ConfigError, match=message):
        CostPolicy.from_yaml(KAPSO, mode)


def test_a_limit_that_kapso_would_ignore_is_applied_and_pointed_out():
    config = """
        defaults: {search_strategy: {params: {cost: {campaign_budget: 8, weight: 1}}}}
        modes: {A: {search_strategy: {params: {cost: {weight: 2}}}}}
    """
    with pytest.warns(UserWarning, match="`defaults:` gives cost.campaign_budget. We apply that"):
        assert CostPolicy.from_yaml(config).campaign_budget == 8
